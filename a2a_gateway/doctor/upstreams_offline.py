"""Looking at the upstreams as a gateway would at its start, for when there is none to ask."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import aiohttp

from a2a_gateway.cards import CardError
from a2a_gateway.cli.agent import examine_all
from a2a_gateway.config.fields import SecretSource
from a2a_gateway.config.home import CLIENT_CARDS
from a2a_gateway.config.urls import origin
from a2a_gateway.doctor import upstream_findings
from a2a_gateway.doctor.context import NO_SETTINGS, DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding, problem, skipped, unfinished
from a2a_gateway.doctor.tool_listing import tools_of
from a2a_gateway.errors import ConfigError, Refusal
from a2a_gateway.identity.clients import ClientCardBinding
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.net.http import new_session
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.client_cards import verify_client_card
from a2a_gateway.upstream.fetch import DocumentFetcher, FetchError
from a2a_gateway.upstream.identity_providers import IdentityProvider, OidcDiscovery
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.refresh import BackgroundTasks


class _CannotLook(Exception):
    pass


class _NamedProvider(IdentityProvider):
    """It does not follow discovery to a host that the home does not name."""

    async def discover(self) -> OidcDiscovery:
        found, entry = await super().discover(), self.issuer.entry
        if not (entry.keys or entry.keys_url) and origin(found.jwks_uri) != origin(entry.url):
            raise _CannotLook(
                f"discovery works, but its keys are at {origin(found.jwks_uri)}, which no file here names"
            )
        return found


async def look_at_all(patient: DoctorContext) -> list[DoctorFinding]:
    trust = patient.trust
    async with new_session(patient.settings.limits) as session:
        look = _Look(patient, session)
        return await asyncio.gather(
            *(_alone(look.agent, "agent", name) for name in trust.agents),
            *(_alone(look.tool_server, "tool server", name) for name, entry in trust.tools.items() if entry.url),
            *(_alone(look.issuer, "issuer", name) for name in trust.issuers),
            *(_alone(look.client, "client", name) for name, entry in trust.clients.items() if entry.card_keys),
        )


async def _alone(look: Callable[[str], Awaitable[DoctorFinding]], kind: str, name: str) -> DoctorFinding:
    """So that what stops one look does not stop the others."""
    subject = f"{kind} {name}"
    try:
        return await look(name)
    except _CannotLook as why:
        return skipped(subject, str(why))
    except (ConfigError, KeyFormatError):
        return skipped(subject, "a key or card that it takes cannot be used; see the findings above")
    except TimeoutError:
        return problem(subject, "it timed out", upstream_findings.reach(subject))
    except Refusal as refusal:
        return problem(subject, refusal.cause or refusal.message, upstream_findings.reach(subject))
    except Exception as error:
        return unfinished(subject, error)


@dataclass(frozen=True)
class _Look:
    patient: DoctorContext
    session: aiohttp.ClientSession

    async def agent(self, name: str) -> DoctorFinding:
        patient, entry = self.patient, self.patient.trust.agents[name]
        _require_in_reach(*entry.secrets)
        agent = RegisteredAgent(name, entry, patient.signer_keys(entry.keys), patient.trust.guard.under(entry.guard))
        [report] = await examine_all([agent], patient.home, patient.settings)
        return _approvals_aside(upstream_findings.of_agent(patient, report))

    async def tool_server(self, name: str) -> DoctorFinding:
        patient, entry = self.patient, self.patient.trust.tools[name]
        _require_in_reach(*entry.secrets)
        if patient.settings_error:
            raise _CannotLook(f"{NO_SETTINGS}, and its token would need the public URL")
        server = RegisteredToolServer(name, entry, patient.trust.guard.under(entry.guard))
        tools = await tools_of(server, patient.home, patient.settings, patient.trust)
        states = [{"state": "refused" if tool.problem else "usable"} for tool in tools]
        fault = server.misnamed_sensitive([tool.name for tool in tools])
        return _approvals_aside(
            upstream_findings.of_tool_server(patient, {"name": name, "problem": fault, "tools": states})
        )

    async def issuer(self, name: str) -> DoctorFinding:
        patient, entries = self.patient, self.patient.trust.issuers
        _require_in_reach(entries[name].sign_in)
        issuer = FederatedIssuer(name, entries[name], patient.signer_keys(entries[name].keys))
        provider = _NamedProvider(issuer, patient.home.root, self.session, patient.settings.limits, BackgroundTasks())
        await provider.fetch()
        fault = provider.problem_among(sum(bool(entry.sign_in) for entry in entries.values()))
        return upstream_findings.of_caller(
            f"issuer {name}", fault or (None if provider.keys else "its keys have expired")
        )

    async def client(self, name: str) -> DoctorFinding:
        patient, entry, limits = self.patient, self.patient.trust.clients[name], self.patient.settings.limits
        text = entry.card and patient.home.read_text(f"{CLIENT_CARDS}/{entry.card}")
        binding = ClientCardBinding(patient.signer_keys(entry.card_keys), entry.card_name, entry.card_url, text)
        try:
            served = (await DocumentFetcher(self.session, limits).card(binding.url)).body if binding.url else text or ""
            verify_client_card(binding, served, limits)
        except (FetchError, CardError) as error:
            return upstream_findings.of_caller(f"client {name}", f"its card: {error}")
        return upstream_findings.of_caller(f"client {name}", None)


def _require_in_reach(*logins: SecretSource | None) -> None:
    for login in logins:
        if login and login.env and login.env not in os.environ:
            raise _CannotLook(f"its login needs ${login.env}, which is not set here")


def _approvals_aside(finding: DoctorFinding) -> DoctorFinding:
    """They are in the store, which only the gateway opens."""
    return replace(finding, found=f"{finding.found} (approvals aside)") if finding.state == "ok" else finding
