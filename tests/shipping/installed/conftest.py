"""The sdist of a checkout in which keys have been left, the wheel of that sdist, and an environment with it alone."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tarfile
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest
from joserfc.jwk import ECKey

from a2a_gateway.jose.keys import generate_pem
from tests.harness.gateway import cli

ROOT = Path(__file__).parents[3]
FOLDERS = ("a2a_gateway", "conformance", "deploy", "docs", "keys", "policy", "tests")


@dataclass
class Checkout:
    root: Path
    own: set[str]
    planted: set[str]

    def build(self, target, source=None):
        command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory"]
        folder = (source or self.root).parent / f"{target}-out"
        subprocess.run([*command, folder], cwd=source or self.root, check=True, timeout=120)
        [built] = folder.iterdir()
        return built


@dataclass
class Environment:
    root: Path
    wheel: Path

    def uv_install(self, *arguments):
        """With uv, as pip takes eight times the CPU time."""
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", self.root / "bin/python"]
        subprocess.run([*command, *arguments], cwd=ROOT, check=True, timeout=600)

    def install(self, extras=""):
        self.uv_install("--constraint", "constraints.txt", f"{self.wheel}{extras}")

    def install_floors(self, *extras):
        """Only what a requirements file names counts as direct, so the wheel's own requirements would not."""
        options = [f"--extra={extra}" for extra in extras]
        self.uv_install("--resolution=lowest-direct", "--upgrade", "--requirements", "pyproject.toml", *options)
        self.uv_install("--no-deps", self.wheel)

    @property
    def options(self):
        """For a process that finds nothing of the checkout."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        return {"cwd": self.root.parent, "env": variables, "text": True}

    def run(self, *arguments, program="a2a-gateway", code=0):
        command = [self.root / "bin" / program, *arguments]
        done = subprocess.run(command, capture_output=True, timeout=300, **self.options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """It has no .gitignore, which hatchling would obey, so that the allow-lists stand alone."""
    root, home = tmp_path_factory.mktemp("checkout") / "source", tmp_path_factory.mktemp("home")
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__", "node_modules", ".*_cache")
        )
    for file in filter(Path.is_file, ROOT.iterdir()):
        if file.name != ".gitignore":
            shutil.copy(file, root)
    own = files_in(root)

    assert cli("-C", home, "init").code == 0
    pem, jwk = generate_pem().decode(), json.dumps(ECKey.generate_key().as_dict(private=True))
    strays = dict.fromkeys(("signer.pem", "tls.key", "id_ecdsa", "key.txt", "signer.pem.bak"), pem)
    strays |= dict.fromkeys(("signer.json", "signer.jwk"), jwk)
    strays |= dict.fromkeys(("bot.secret", ".env"), secrets.token_urlsafe())
    for folder in (root, *[path for path in root.rglob("*") if path.is_dir()]):
        for name, content in strays.items():
            (folder / name).write_text(content)
    for place in (".", "docs", "tests", "a2a_gateway", "conformance", "deploy", "policy/home", "keys/home"):
        shutil.copytree(
            home, root / place, dirs_exist_ok=True, copy_function=lambda a, b: Path(b).exists() or os.link(a, b)
        )
    return Checkout(root, own, files_in(root) - own)


@pytest.fixture(scope="session")
def sdist(checkout, tmp_path_factory):
    """Unpacked."""
    with tarfile.open(checkout.build("sdist")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("sdist"), filter="data")
    [unpacked] = folder.iterdir()
    return unpacked


@pytest.fixture(scope="session")
def wheel(checkout, sdist):
    return checkout.build("wheel", sdist)


def empty_environment(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("installed") / "venv", wheel)
    venv.create(environment.root, symlinks=True)
    return environment


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    environment = empty_environment(wheel, tmp_path_factory)
    environment.install()
    return environment


@pytest.fixture(scope="session")
def oldest(wheel, tmp_path_factory):
    """Each dependency at the lowest release that pyproject.toml allows, which means a2a-sdk 0.3 and mcp 1."""
    environment = empty_environment(wheel, tmp_path_factory)
    environment.install_floors()
    return environment
