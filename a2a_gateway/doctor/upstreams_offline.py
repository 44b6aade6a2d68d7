"""Direct checks of the upstreams, as a gateway makes them at its start, for when no gateway can be asked."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from a2a_gateway.cards import CardError
from a2a_gateway.config.fields import SecretSource
from a2a_gateway.config.home import CLIENT_CARDS
from a2a_gateway.config.urls import origin
from a2a_gateway.doctor.context import NO_SETTINGS, DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding, problem, skipped, unfinished
from a2a_gateway.doctor.upstream_findings import of_agent, of_caller, of_skipped_keys, of_tool_server, unreachable_fix
from a2a_gateway.errors import ConfigError, Refusal
from a2a_gateway.identity.clients import ClientCardBinding
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.local_admin.agent_cards import examine_agents
from a2a_gateway.local_admin.client_keys import fetch_client_keys
from a2a_gateway.local_admin.tool_servers import ONLY_THE_GATEWAY_LISTS, tools_of
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.client_cards import verify_client_card
from a2a_gateway.upstream.fetch import DocumentFetcher, FetchError
from a2a_gateway.upstream.identity_providers import IdentityProvider, OidcDiscovery
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.refresh import BackgroundTasks


class _CheckSkipped(Exception):
    """An upstream cannot be checked from here. The message says why."""

    pass


class _SameOriginProvider(IdentityProvider):
    """An identity provider that does not follow discovery to a host which the home does not name."""

    async def discover(self) -> OidcDiscovery:
        found, entry = await super().discover(), self.issuer.entry
        if not (entry.keys or entry.keys_url) and origin(found.jwks_uri) != origin(entry.url):
            raise _CheckSkipped(
                f"discovery works, but its keys are at {origin(found.jwks_uri)}, which no file here names"
            )
        return found


async def check_offline(context: DoctorContext) -> list[DoctorFinding]:
    trust = context.trust
    async with HttpClient(context.settings.limits, context.settings.proxy_for(context.home.root)) as session:
        checker = _UpstreamChecker(context, session)
        return await asyncio.gather(
            *(_isolated(checker.agent, "agent", name) for name in trust.agents),
            *(_isolated(checker.tool_server, "tool server", name) for name, entry in trust.tools.items() if entry.url),
            *(_isolated(checker.issuer, "issuer", name) for name in trust.issuers),
            *(
                _isolated(checker.client, "client", name)
                for name, entry in trust.clients.items()
                if entry.card_keys or entry.keys_url
            ),
        )


async def _isolated(check: Callable[[str], Awaitable[DoctorFinding]], kind: str, name: str) -> DoctorFinding:
    """Runs one upstream's check, and turns an error into a finding, so that the other checks go on."""
    subject = f"{kind} {name}"
    try:
        return await check(name)
    except _CheckSkipped as why:
        return skipped(subject, str(why))
    except (ConfigError, KeyFormatError):
        return skipped(subject, "a key or card that it takes cannot be used; see the findings above")
    except TimeoutError:
        return problem(subject, "it timed out", unreachable_fix(subject))
    except Refusal as refusal:
        return problem(subject, refusal.cause or refusal.message, unreachable_fix(subject))
    except Exception as error:
        return unfinished(subject, error)


@dataclass(frozen=True)
class _UpstreamChecker:
    """The direct check of each kind of upstream."""

    context: DoctorContext
    session: HttpClient

    async def agent(self, name: str) -> DoctorFinding:
        context, entry = self.context, self.context.trust.agents[name]
        _require_variables(*entry.secrets)
        agent = RegisteredAgent(name, entry, context.signer_keys(entry.keys), context.trust.guard.under(entry.guard))
        [report] = await examine_agents([agent], context.home, context.settings)
        if report["pending_digest"]:
            raise _CheckSkipped(report["problem"])
        return _note_approvals(of_agent(context, report))

    async def tool_server(self, name: str) -> DoctorFinding:
        context, entry = self.context, self.context.trust.tools[name]
        _require_variables(*entry.secrets)
        if context.settings_error:
            raise _CheckSkipped(f"{NO_SETTINGS}, and its token would need the public URL")
        if entry.accounts:
            raise _CheckSkipped(ONLY_THE_GATEWAY_LISTS)
        server = RegisteredToolServer(name, entry, context.trust.guard.under(entry.guard))
        tools = await tools_of(server, context.home, context.settings, context.trust)
        states = [{"state": "refused" if tool.problem else "usable"} for tool in tools]
        fault = server.misnamed({tool.name: tool for tool in tools})
        return _note_approvals(of_tool_server(context, {"name": name, "problem": fault, "tools": states}))

    async def issuer(self, name: str) -> DoctorFinding:
        context, entries, limits = self.context, self.context.trust.issuers, self.context.settings.limits
        _require_variables(entries[name].sign_in)
        issuer = FederatedIssuer(name, entries[name], context.signer_keys(entries[name].keys))
        provider = _SameOriginProvider(issuer, context.home.root, self.session, limits, BackgroundTasks())
        await provider.fetch()
        fault = provider.problem_among(sum(bool(entry.sign_in) for entry in entries.values()))
        if provider.skipped_keys and provider.keys and not fault:
            return of_skipped_keys(name, provider.skipped_keys)
        return of_caller(f"issuer {name}", fault or (None if provider.keys else "its keys have expired"))

    async def client(self, name: str) -> DoctorFinding:
        context, entry, limits = self.context, self.context.trust.clients[name], self.context.settings.limits
        if entry.keys_url and (
            fault := (await fetch_client_keys(entry.keys_url, context.home, context.settings)).problem
        ):
            return of_caller(f"client {name}", f"its keys: {fault}")
        if not entry.card_keys:
            return of_caller(f"client {name}", None)
        text = entry.card and context.home.read_text(f"{CLIENT_CARDS}/{entry.card}")
        binding = ClientCardBinding(context.signer_keys(entry.card_keys), entry.card_name, entry.card_url, text)
        try:
            served = (await DocumentFetcher(self.session, limits).card(binding.url)).body if binding.url else text or ""
            verify_client_card(binding, served, limits)
        except (FetchError, CardError) as error:
            return of_caller(f"client {name}", f"its card: {error}")
        return of_caller(f"client {name}", None, has_card=True)


def _require_variables(*secrets: SecretSource | None) -> None:
    for secret in secrets:
        if secret and secret.env and secret.env not in os.environ:
            raise _CheckSkipped(f"its credential needs ${secret.env}, which is not set here")


def _note_approvals(finding: DoctorFinding) -> DoctorFinding:
    """Notes that approvals were not checked. They are in the store, which only the gateway opens."""
    return replace(finding, found=f"{finding.found} (approvals aside)") if finding.state == "ok" else finding
