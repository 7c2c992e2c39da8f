"""A TCP proxy on loopback that stands where a load balancer would, for tests that have no event loop to spare."""

from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal

from tests.hopline_client.relay import relay_to


@contextmanager
def balancer_before(server):
    """Set its `port` to send new connections elsewhere, and call `drop` to cut the open ones."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(relay_to(server)) as relay:
        relay.drop = lambda: portal.call(relay.cut)
        yield relay
