"""What the loop's own tools may reach. Other tools get a `Runtime`, which leads to none of it."""

import attrs

from toolveto_agent._turn.crew import Crew
from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import OpenCall, Thread
from toolveto_tools import Supplied

#: The backend of the tools that are given a Desk.
OWN_BACKEND = "agent"


@attrs.frozen
class Desk(Supplied):
    session: Session
    crew: Crew
    thread: Thread
    call: OpenCall
