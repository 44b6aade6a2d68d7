"""The home folder: where each file is, and reading the ones that people edit."""

from dataclasses import dataclass
from pathlib import Path

from a2a_gateway.config.settings import Settings
from a2a_gateway.config.toml_file import parse_toml
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import ConfigError, Problem
from a2a_gateway.text import decode_text, printable

SETTINGS_FILE = "gateway.toml"
TRUSTED_KEYS = "keys/trusted"
CLIENT_CARDS = "policy/cards"
POLICY_TESTS = "policy/tests"

# The text of every file in a revision, by its path in the home.
PolicyFiles = dict[str, str]
_ENDINGS = {"policy": ".cedar", TRUSTED_KEYS: "", CLIENT_CARDS: ".json", POLICY_TESTS: ".toml"}


def is_policy_file(name: str) -> bool:
    folder = POLICY_TESTS if name.startswith(f"{POLICY_TESTS}/") else name.rpartition("/")[0]
    is_hidden = any(part[:1] in ("", ".") for part in name.split("/"))
    return name == TRUST_FILE or (folder in _ENDINGS and name.lower().endswith(_ENDINGS[folder]) and not is_hidden)


@dataclass(frozen=True)
class Home:
    root: Path

    @property
    def data(self) -> Path:
        return self.root / "data"

    def read_settings(self) -> Settings:
        if not (self.root / SETTINGS_FILE).exists():
            fix = "run `a2a-gateway init` here, or name your home with -C HOME or $A2A_GATEWAY_HOME"
            raise ConfigError(Problem(str(self.root), f"not a gateway home: it has no {SETTINGS_FILE}", fix=fix))
        return parse_toml(SETTINGS_FILE, self.read_text(SETTINGS_FILE), Settings)

    def read_policy_files(self) -> PolicyFiles:
        return {name: self.read_text(name) for name in self.policy_file_names()}

    def policy_file_names(self) -> list[str]:
        listed = (name for folder in _ENDINGS for name in self._listing(folder) if is_policy_file(name))
        return [TRUST_FILE, *(name for name in listed if name != TRUST_FILE and not self._is_no_key_file(name))]

    def _is_no_key_file(self, name: str) -> bool:
        return name.startswith(TRUSTED_KEYS) and not (self.root / name).is_file()

    def read_text(self, name: str) -> str:
        if not name.isprintable():
            raise ConfigError(Problem(printable(name), "the file's name is not printable UTF-8", fix="rename it"))
        try:
            return decode_text((self.root / name).read_bytes())
        except OSError as error:
            raise _unreadable(name, error) from None
        except ValueError as error:
            raise ConfigError(Problem(name, str(error))) from None

    def _listing(self, folder: str) -> list[str]:
        # Not glob, which passes over a folder that it cannot read, and so over the forbid rules in it.
        try:
            names = sorted(path.name for path in (self.root / folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _unreadable(folder, error) from None
        listed = [f"{folder}/{name}" for name in names if not name.startswith(".")]
        if not folder.startswith(POLICY_TESTS):
            return listed
        below = (name for name in listed if not (self.root / name).is_symlink())  # A link could lead in a circle.
        return [*listed, *(name for each in below for name in self._listing(each))]


def _unreadable(name: str, error: OSError) -> ConfigError:
    return ConfigError(Problem(name, f"cannot be read: {error.strerror}", fix="restore it or its permissions"))
