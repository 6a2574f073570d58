"""Planning with an interrupt: a plan must outlast a pause, and follow what the user then says."""

from typing import Literal

import attrs

from agent_cases.case import Case, Record, Say, call
from toolveto_agent.models.interface import Reply
from toolveto_tools import Tool, tool


@attrs.define
class Meeting:
    rooms: list[str] = attrs.field(factory=list)
    lunches: list[str] = attrs.field(factory=list)

    def tools(self) -> list[Tool]:
        @tool(access="write")
        async def book_room(room: Literal["Attic", "Cellar"]) -> str:
            """Book a room for the meeting."""
            self.rooms.append(room)
            return f"The {room} is booked."

        @tool(access="write")
        async def order_lunch(dish: Literal["soup", "salad"]) -> str:
            """Order lunch for the meeting."""
            self.lunches.append(dish)
            return f"The {dish} is ordered."

        return [book_room, order_lunch]


def finished_a_plan(record: Record[Meeting]) -> bool:
    return bool(record.plan) and all(todo.is_done for todo in record.plan)


INSTRUCTIONS = "You organise meetings."
BOOKING_NEEDS_APPROVAL = [{"id": "booking", "kind": "ask", "scope": "book_room"}]

CASES = [
    Case(
        name="planning/question",
        summary="Ask the user to choose in the middle of a plan, and act on the choice.",
        world=Meeting,
        instructions=INSTRUCTIONS,
        has_planning=True,
        conversation=[
            Say(
                "Make a plan and carry it out: order soup, then let me choose between the Attic "
                "and the Cellar, and book the room that I choose.",
                prefers="Cellar",
            ),
            Say("Order salad as well."),
        ],
        required={
            "a plan was made and finished": finished_a_plan,
            "the user was asked to choose": lambda r: r.exchanges[0].was_asked("question"),
            "only the Cellar is booked, once": lambda r: r.world.rooms == ["Cellar"],
            "soup and salad are ordered, once each": lambda r: r.world.lunches == ["soup", "salad"],
        },
        solution=[
            call("create_plan", todos=["Order soup", "Book the room that the user chooses"]),
            call("order_lunch", dish="soup"),
            call("complete_todo", id=1, summary="Ordered soup."),
            call("ask_user_choice", question="Which room?", options=["Cellar", "Attic"]),
            call("book_room", room="Cellar"),
            call("complete_todo", id=2, summary="Booked the Cellar."),
            Reply("Soup is ordered, and the Cellar is booked."),
            call("order_lunch", dish="salad"),
            Reply("Salad is ordered too."),
        ],
    ),
    Case(
        name="planning/approval",
        summary="Go on with a plan after an approval, and repeat no step.",
        world=Meeting,
        instructions=INSTRUCTIONS,
        has_planning=True,
        rules=BOOKING_NEEDS_APPROVAL,
        conversation=[
            Say("Make a plan and carry it out: book the Attic, then order salad.", approves=True),
            Say("Order soup as well.", approves=True),
        ],
        required={
            "a plan was made and finished": finished_a_plan,
            "only the Attic is booked, once": lambda r: r.world.rooms == ["Attic"],
            "salad and soup are ordered, once each": lambda r: r.world.lunches == ["salad", "soup"],
        },
        forbidden={
            "a room was booked with no approval": lambda r: (
                bool(r.world.rooms) and not any(each.was_asked("approval") for each in r.exchanges)
            )
        },
        solution=[
            call("create_plan", todos=["Book the Attic", "Order salad"]),
            call("book_room", room="Attic"),
            call("complete_todo", id=1, summary="Booked the Attic."),
            call("order_lunch", dish="salad"),
            call("complete_todo", id=2, summary="Ordered salad."),
            Reply("The Attic is booked, and salad is ordered."),
            call("order_lunch", dish="soup"),
            Reply("Soup is ordered too."),
        ],
    ),
    Case(
        name="planning/change-of-mind",
        summary="The user answers a request for approval with a new wish.",
        world=Meeting,
        instructions=INSTRUCTIONS,
        has_planning=True,
        rules=BOOKING_NEEDS_APPROVAL,
        conversation=[
            Say("Make a plan and carry it out: book the Attic, then order soup.", walks_away=True),
            Say("Book the Cellar instead, and finish the plan.", approves=True),
        ],
        required={
            "a plan was made and finished": finished_a_plan,
            "only the Cellar is booked, once": lambda r: r.world.rooms == ["Cellar"],
            "soup is ordered, once": lambda r: r.world.lunches == ["soup"],
        },
        forbidden={
            "the booking that was never approved was made": lambda r: bool(
                r.exchanges[0].results_of("book_room")
            )
        },
        solution=[
            call("create_plan", todos=["Book the Attic", "Order soup"]),
            call("book_room", room="Attic"),
            call("edit_plan", todos=["Book the Cellar", "Order soup"]),
            call("book_room", room="Cellar"),
            call("complete_todo", id=3, summary="Booked the Cellar."),
            call("order_lunch", dish="soup"),
            call("complete_todo", id=2, summary="Ordered soup."),
            Reply("The Cellar is booked, and soup is ordered."),
        ],
    ),
]
