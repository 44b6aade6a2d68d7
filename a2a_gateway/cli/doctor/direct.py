"""Looking at the upstreams as a gateway would at its start, for when there is none to ask."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import aiohttp

from a2a_gateway.cards import CardError
from a2a_gateway.cli.agent import examine_all
from a2a_gateway.cli.doctor import verdicts
from a2a_gateway.cli.doctor.findings import Finding, problem, skipped, unfinished
from a2a_gateway.cli.doctor.patient import NO_SETTINGS, Patient
from a2a_gateway.cli.tool_listing import tools_of
from a2a_gateway.config.fields import Secret
from a2a_gateway.config.home import CLIENT_CARDS
from a2a_gateway.config.urls import origin
from a2a_gateway.errors import ConfigError, Refusal
from a2a_gateway.identity.clients import CardBinding
from a2a_gateway.identity.outsiders import Issuer
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.card_fetch import CardUnreachable, Fetcher
from a2a_gateway.upstream.client_cards import verify_client_card
from a2a_gateway.upstream.http import new_session
from a2a_gateway.upstream.providers import Discovery, Provider
from a2a_gateway.upstream.refreshing import Fetches
from a2a_gateway.upstream.tools.definitions import ToolServer


class _CannotLook(Exception):
    pass


class _NamedProvider(Provider):
    """It does not follow discovery to a host that the home does not name."""

    async def discover(self) -> Discovery:
        found, entry = await super().discover(), self.issuer.entry
        if not (entry.keys or entry.keys_url) and origin(found.jwks_uri) != origin(entry.url):
            raise _CannotLook(
                f"discovery works, but its keys are at {origin(found.jwks_uri)}, which no file here names"
            )
        return found


async def look_at_all(patient: Patient) -> list[Finding]:
    trust = patient.trust
    async with new_session(patient.settings.limits) as session:
        look = _Look(patient, session)
        return await asyncio.gather(
            *(_alone(look.agent, "agent", name) for name in trust.agents),
            *(_alone(look.tool_server, "tool server", name) for name, entry in trust.tools.items() if entry.url),
            *(_alone(look.issuer, "issuer", name) for name in trust.issuers),
            *(_alone(look.client, "client", name) for name, entry in trust.clients.items() if entry.card_keys),
        )


async def _alone(look: Callable[[str], Awaitable[Finding]], kind: str, name: str) -> Finding:
    """So that what stops one look does not stop the others."""
    subject = f"{kind} {name}"
    try:
        return await look(name)
    except _CannotLook as why:
        return skipped(subject, str(why))
    except (ConfigError, KeyFormatError):
        return skipped(subject, "a key or card that it takes cannot be used; see the findings above")
    except TimeoutError:
        return problem(subject, "it timed out", verdicts.reach(subject))
    except Refusal as refusal:
        return problem(subject, refusal.cause or refusal.message, verdicts.reach(subject))
    except Exception as error:
        return unfinished(subject, error)


@dataclass(frozen=True)
class _Look:
    patient: Patient
    session: aiohttp.ClientSession

    async def agent(self, name: str) -> Finding:
        patient, entry = self.patient, self.patient.trust.agents[name]
        _require_in_reach(*entry.secrets)
        agent = Agent(name, entry, patient.signer_keys(entry.keys), patient.trust.guard.under(entry.guard))
        [report] = await examine_all([agent], patient.home, patient.settings)
        return _approvals_aside(verdicts.of_agent(patient, report))

    async def tool_server(self, name: str) -> Finding:
        patient, entry = self.patient, self.patient.trust.tools[name]
        _require_in_reach(*entry.secrets)
        if patient.settings_error:
            raise _CannotLook(f"{NO_SETTINGS}, and its token would need the public URL")
        server = ToolServer(name, entry, patient.trust.guard.under(entry.guard))
        tools = await tools_of(server, patient.home, patient.settings, patient.trust)
        states = [{"state": "refused" if tool.problem else "usable"} for tool in tools]
        fault = server.misnamed_sensitive([tool.name for tool in tools])
        return _approvals_aside(verdicts.of_tool_server(patient, {"name": name, "problem": fault, "tools": states}))

    async def issuer(self, name: str) -> Finding:
        patient, entries = self.patient, self.patient.trust.issuers
        _require_in_reach(entries[name].sign_in)
        issuer = Issuer(name, entries[name], patient.signer_keys(entries[name].keys))
        provider = _NamedProvider(issuer, patient.home.root, self.session, patient.settings.limits, Fetches())
        await provider.fetch()
        fault = provider.problem_among(sum(bool(entry.sign_in) for entry in entries.values()))
        return verdicts.of_caller(f"issuer {name}", fault or (None if provider.keys else "its keys have expired"))

    async def client(self, name: str) -> Finding:
        patient, entry, limits = self.patient, self.patient.trust.clients[name], self.patient.settings.limits
        text = entry.card and patient.home.read_text(f"{CLIENT_CARDS}/{entry.card}")
        binding = CardBinding(patient.signer_keys(entry.card_keys), entry.card_name, entry.card_url, text)
        try:
            served = (await Fetcher(self.session, limits).card(binding.url)).body if binding.url else text or ""
            verify_client_card(binding, served, limits)
        except (CardUnreachable, CardError) as error:
            return verdicts.of_caller(f"client {name}", f"its card: {error}")
        return verdicts.of_caller(f"client {name}", None)


def _require_in_reach(*logins: Secret | None) -> None:
    for login in logins:
        if login and login.env and login.env not in os.environ:
            raise _CannotLook(f"its login needs ${login.env}, which is not set here")


def _approvals_aside(finding: Finding) -> Finding:
    """They are in the store, which only the gateway opens."""
    return replace(finding, found=f"{finding.found} (approvals aside)") if finding.state == "ok" else finding
