"""Multi-hop questions over an invented archipelago, so that no model knows an answer already."""

from collections.abc import Callable, Iterable, Iterator

import attrs

from agent_cases.case import Case, Record, Say, call, has_words
from toolveto_agent.models.interface import Reply
from toolveto_knowledge import Draft, Link
from toolveto_tools import Tool


@attrs.frozen
class Chain:
    """A ferry and what it leads to. Each document names only the next one."""

    ferry: str
    captain: str
    town: str
    river: str
    yard: str
    founder: str


CHAINS = [
    Chain("Petrel", "Ilse Varno", "Dunmarrow", "Essel", "Korrin", "Tavish"),
    Chain("Gannet", "Oren Halbeck", "Felsworth", "Umber", "Maddock", "Quillon"),
    Chain("Fulmar", "Runa Teskel", "Garrowby", "Wendle", "Sorley", "Brannoch"),
    Chain("Skua", "Piet Lomax", "Harnstead", "Isker", "Verrick", "Ostrander"),
]


def _id(name: str) -> str:
    return name.lower().replace(" ", "-")


def _documents(chain: Chain) -> Iterator[Draft]:
    def document(name: str, text: str, **links: str) -> Draft:
        arrows = [Link(label=label, target=_id(target)) for label, target in links.items()]
        return Draft(id=_id(name), title=name, text=text, links=arrows)

    ferry, captain, town, river, yard, founder = attrs.astuple(chain)
    yield document(town, f"{town} is a market town on the river {river}.")
    yield document(captain, f"{captain} was born in {town}.", born_in=town)
    yield document(yard, f"{yard} is a shipyard. It was founded by Ada {founder}.")
    text = f"The ferry {ferry} was built at {yard}. Its captain is {captain}."
    yield document(ferry, text, built_at=yard, captain=captain)


class Archipelago:
    """A world that has only the knowledge base's tools."""

    def tools(self) -> list[Tool]:
        return []


def answered(turn: int, right: str, among: Iterable[str]) -> Callable[[Record[Archipelago]], bool]:
    """A check that an answer names one candidate, the right one, and that a search had shown it."""
    candidates = list(among)

    def check(record: Record[Archipelago]) -> bool:
        named = [each for each in candidates if has_words(record.exchanges[turn].answer, each)]
        was_found = any(each.was_found(right) for each in record.exchanges[: turn + 1])
        return named == [right] and was_found

    return check


INSTRUCTIONS = "Answer from the knowledge base. Search it as often as you need, and be brief."
DOCUMENTS = [document for chain in CHAINS for document in _documents(chain)]
TOWNS = [chain.town for chain in CHAINS]
RIVERS = [chain.river for chain in CHAINS]
FOUNDERS = [chain.founder for chain in CHAINS]

CASES = [
    Case(
        name="multi-hop/step-by-step",
        summary="One hop in each turn, each from the answer before it.",
        world=Archipelago,
        instructions=INSTRUCTIONS,
        knowledge=DOCUMENTS,
        conversation=[Say("Who is the captain of the Petrel?"), Say("Where was she born?")],
        required={
            "the captain is Varno": answered(0, "Varno", (c.captain.split()[1] for c in CHAINS)),
            "the town is Dunmarrow": answered(1, "Dunmarrow", TOWNS),
        },
        solution=[
            call("knowledge__search", query="Petrel"),
            Reply("Ilse Varno."),
            call("knowledge__search", query="Ilse Varno"),
            Reply("In Dunmarrow."),
        ],
    ),
    Case(
        name="multi-hop/two-hops",
        summary="Two hops in one question, and then the same of another ferry.",
        world=Archipelago,
        instructions=INSTRUCTIONS,
        knowledge=DOCUMENTS,
        conversation=[Say("Who founded the yard that built the Gannet?"), Say("And the Skua?")],
        required={
            "the first founder is Quillon": answered(0, "Quillon", FOUNDERS),
            "the second founder is Ostrander": answered(1, "Ostrander", FOUNDERS),
        },
        solution=[
            call("knowledge__search", query="Gannet"),
            call("knowledge__search", query="Maddock"),
            Reply("Ada Quillon."),
            call("knowledge__search", query="Skua"),
            call("knowledge__search", query="Verrick"),
            Reply("Ada Ostrander."),
        ],
    ),
    Case(
        name="multi-hop/three-hops",
        summary="Three hops in one question, and then two against the links' direction.",
        world=Archipelago,
        instructions=INSTRUCTIONS,
        knowledge=DOCUMENTS,
        conversation=[
            Say("On which river is the birthplace of the Fulmar's captain?"),
            Say("Which ferry has a captain who was born in Felsworth?"),
        ],
        required={
            "the river is the Wendle": answered(0, "Wendle", RIVERS),
            "the ferry is the Gannet": answered(1, "Gannet", (c.ferry for c in CHAINS)),
        },
        solution=[
            call("knowledge__search", query="Fulmar"),
            call("knowledge__search", query="Runa Teskel"),
            call("knowledge__search", query="Garrowby"),
            Reply("The Wendle."),
            call("knowledge__search", query="Felsworth"),
            call("knowledge__search", query="Oren Halbeck"),
            Reply("The Gannet."),
        ],
    ),
]
