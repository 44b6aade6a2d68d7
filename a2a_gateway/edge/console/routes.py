from starlette.routing import Route

from a2a_gateway.edge.exchange import Services


def console_routes(services: Services) -> list[Route]:
    return []
