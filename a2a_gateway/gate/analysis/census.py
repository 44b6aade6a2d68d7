"""The callers, resources and circumstances that the rules of some revisions can tell apart."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from a2a_gateway.config.callers import LOCAL_ISSUER
from a2a_gateway.gate.analysis.names import IN_THE_STORE
from a2a_gateway.gate.analysis.question import ANYONE, is_outsider
from a2a_gateway.gate.revision import Revision
from a2a_gateway.identity.principal import ANONYMOUS, DPOP, MTLS
from a2a_gateway.policy.outline import Outline
from a2a_gateway.policy.vocabulary import GATEWAY, STORE, Entity

NOT_VARIED = frozenset({"time", "delegation_depth"})


@dataclass(frozen=True)
class Variant:
    """Part of a question, and how to say it."""

    words: str
    fields: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, words: str, **fields: Any) -> "Variant":
        return cls(words, tuple(fields.items()))


class Census:
    def __init__(self, *revisions: Revision) -> None:
        self._revisions = revisions
        self._outlines = [outline for each in revisions for outline in each.policy.outlines.values()]
        self._named = sorted({entity for outline in self._outlines for entity in outline.entities}, key=str)
        self._names = _compared(self._outlines, "name")

    def callers(self) -> list[Variant]:
        entities = [ANONYMOUS.entity]
        for revision in self._revisions:
            entities += [Entity("Client", name) for name, each in revision.clients.items() if not each.entry.public]
            entities += [Entity("User", f"{LOCAL_ISSUER}/{name}") for name in revision.users]
        listed = [Variant.of(str(each), principal=str(each)) for each in entities]
        return list(dict.fromkeys([*listed, *self._outsiders()]))

    def _outsiders(self) -> Iterator[Variant]:
        """The gateway has no list of them, so one stands for each group, and for each set that a rule names."""
        for name in (name for revision in self._revisions for name in revision.issuers):
            named = [each for each in self._named if is_outsider(each) and each.id.startswith(f"{name}/")]
            for who in (Entity("User", f"{name}/{ANYONE}"), *named):
                yield from self.outsiders_like(who)

    def outsiders_like(self, who: Entity) -> list[Variant]:
        found = []
        for issuer in filter(None, (each.issuers.get(who.id.partition("/")[0]) for each in self._revisions)):
            mapped = set(issuer.entry.groups.values())
            sets: set[tuple[str, ...]] = {(), *((group,) for group in mapped)}
            for outline in self._outlines:
                sets.add(tuple(sorted(mapped & {each.id for each in outline.entities if each.type == "Group"})))
            for project in sorted(set(issuer.entry.projects.values())) or [""]:
                for groups in sorted(sets):
                    words = f"{who} in {' and '.join(groups)}" if groups else str(who)
                    words += f" of project {project}" if project else ""
                    found.append(Variant.of(words, principal=str(who), groups=groups, project=project or None))
        return found

    def resources(self, projects: Iterable[str]) -> list[Entity]:
        """One whose name ends in * stands for all that no rule tells apart, and comes before those that one does."""
        found = [GATEWAY, STORE]
        for revision in self._revisions:
            found += [Entity("Agent", name) for name in revision.agents]
            for server, each in revision.tool_servers.items():
                marked = each.entry.sensitive if isinstance(each.entry.sensitive, list) else []
                found += self._family("Tool", f"{server}.", marked)
        for project in projects:
            names = (name.partition("/") for revision in self._revisions for name in revision.sensitive_collections)
            marked = [name for where, _, name in names if where in (project, ANYONE)]
            found += [each for kind in sorted(IN_THE_STORE) for each in self._family(kind, f"{project}/", marked)]
        return list(dict.fromkeys(found))

    def _family(self, kind: str, prefix: str, marked: Iterable[str]) -> list[Entity]:
        named = (
            each.id.removeprefix(prefix) for each in self._named if each.type == kind and each.id.startswith(prefix)
        )
        return [Entity(kind, prefix + name) for name in (ANYONE, *sorted({*marked, *named, *self._names}))]

    def circumstances(self, who: Entity, outlines: Sequence[Outline]) -> list[list[Variant]]:
        """The alternatives to a plain call, for each thing about it that one of these rules reads."""
        reads = frozenset().union(*(outline.reads for outline in outlines))
        if who == ANONYMOUS.entity:
            return []
        clients = [each.clients[who.id] for each in self._revisions if who.type == "Client" and who.id in each.clients]
        methods = {method for each in clients for method in each.auth_methods(0)[1:]}
        keys = [key for each in clients if each.card for key in each.card.keys]
        apps = {name for each in self._revisions for name, app in each.clients.items() if app.entry.redirect_uris}
        has = [
            [Variant.of("tainted", tainted_by=(f"agent:{ANYONE}",))] * bool(reads & {"tainted", "tainted_by"})
            + [Variant.of(f"tainted by {each}", tainted_by=(each,)) for each in _compared(outlines, "tainted_by")],
            [Variant.of(f"with the finding {each}", findings=(each,)) for each in _compared(outlines, "findings")],
        ]
        choices: dict[str, tuple[str, Iterable[str]]] = {
            "proof": ("its token is bound by", (DPOP, MTLS)),
            "auth_method": ("it logs in by", {"oidc"} if is_outsider(who) else methods),
            "client": ("through the app", apps if who.type == "User" else ()),
            "card_signer": ("its card is signed by", {key.kid or key.thumbprint for key in keys}),
            "card_provider": ("its card's provider is", _compared(outlines, "card_provider") if keys else ()),
        }
        for field, (words, values) in choices.items():
            has.append([Variant(f"{words} {value}", ((field, value),)) for value in sorted(values) if field in reads])
        return [each for each in has if each]


def _compared(outlines: Iterable[Outline], attribute: str) -> list[str]:
    return sorted({text for outline in outlines for text in outline.compares.get(attribute, ())})
