"""This module loads the embedding model that the settings name, or says why it cannot."""

from pathlib import Path
from typing import TYPE_CHECKING

from a2a_gateway._lib.text import quoted
from a2a_gateway.config.home import SETTINGS_FILE
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.config.settings import SearchSettings
from a2a_gateway.errors import ConfigError, Problem

if TYPE_CHECKING:
    from a2a_gateway.search.embedder import TextEmbedder

_MOST_CAUSE_CHARACTERS = 200


def load_model(
    name: str, settings: SearchSettings, home_root: Path, proxy: OutboundProxy | None = None
) -> "TextEmbedder":
    """Load the model from the folder of that name, or else from the hub."""
    folder = home_root / name
    try:
        from a2a_gateway.search.embedder import TextEmbedder, files_from_hub, files_in

        is_local = folder.is_dir() or name.startswith(("/", "."))
        files = files_in(folder) if is_local else files_from_hub(name, settings.revision, proxy)
        return TextEmbedder(*files, settings.min_similarity)
    except ImportError:
        message = "search.model needs the extra `embeddings`"
        fix = "install the gateway with its extra: pip install '.[embeddings]'"
    except Exception as error:  # The three libraries share no class of error.
        message = f"search.model cannot be loaded: {quoted(str(error), _MOST_CAUSE_CHARACTERS)}"
        fix = 'name a hub model such as "Xenova/all-MiniLM-L6-v2", or a folder with onnx/model.onnx and tokenizer.json'
    raise ConfigError(Problem(SETTINGS_FILE, message, fix=fix))
