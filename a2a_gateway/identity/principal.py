from dataclasses import dataclass

from a2a_gateway.policy.vocabulary import Entity


@dataclass(frozen=True)
class Principal:
    """A caller as the gateway knows it. Nothing here comes from the request's content or its address."""

    entity: Entity
    uid: str
    """What stored state belongs to. Names can be reused; this is not."""
    project: str
    scopes: frozenset[str]
    auth_method: str

    @property
    def name(self) -> str:
        return self.entity.id

    @property
    def is_anonymous(self) -> bool:
        return self.entity.type == "Anonymous"


ANONYMOUS = Principal(Entity("Anonymous", "anonymous"), "", "", frozenset({"read"}), "none")
