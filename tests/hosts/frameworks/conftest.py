import pytest

from support.npm_peers import npm_peer as npm_peer


@pytest.fixture
def secret():
    return "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture
def refunds():
    """What the `refund` tool was really called with."""
    return []


@pytest.fixture
def refund(refunds):
    def refund(order: str, amount: int = 10, force: bool = False) -> str:
        refunds.append((order, amount))
        return f"Refunded {amount}"

    return refund
