"""A check that one of the package's extras is installed, in releases that are new enough."""

from importlib import metadata

from packaging.requirements import Requirement

from a2a_gateway.errors import GatewayError


def require_extra(extra: str, feature: str) -> None:
    """Raise GatewayError, with what to install, unless the extra's requirements are met.

    A successful import would not show that: an agent framework may have installed an older release of an SDK.
    """
    fix = f"install the gateway with its extra: pip install '.[{extra}]'"
    for wanted in map(Requirement, metadata.requires("a2a-gateway") or ()):
        if not (wanted.marker and wanted.marker.evaluate({"extra": extra})):
            continue
        try:
            installed = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            raise GatewayError(f"{feature} needs {wanted.name}; {fix}") from None
        if not wanted.specifier.contains(installed, prereleases=True):
            found = f"{feature} needs {wanted.name}{wanted.specifier}, and {installed} is installed"
            raise GatewayError(f"{found}; in an environment where nothing else needs that release, {fix}")
