"""The tick: its phases, and their systems in order."""

from typing import Literal

from tickwork.components import markers as m
from tickwork.components.tick import System
from tickwork.systems.assembly import assemble
from tickwork.systems.calls import act_on_reply
from tickwork.systems.checkpoints import review
from tickwork.systems.collect import land_outcomes
from tickwork.systems.control import obey_commands
from tickwork.systems.dispatch import dispatch
from tickwork.systems.ending import end_stage
from tickwork.systems.fanout import split
from tickwork.systems.guards import guard, listen
from tickwork.systems.leaving import leave
from tickwork.systems.lifecycle import each
from tickwork.systems.pressure import make_room
from tickwork.systems.seeding import begin, seed
from tickwork.systems.transitions import recover, route

Phase = Literal["deliver", "collect", "guard", "advance", "evict", "assemble", "dispatch"]

PHASES: dict[Phase, tuple[System, ...]] = {
    "deliver": (obey_commands, each(m.Listening, listen)),
    "collect": (land_outcomes, each(m.Replied, act_on_reply)),
    "guard": (each(m.Ready, guard),),
    "advance": (
        each(m.Splitting, split),
        each(m.Ending, end_stage),
        each(m.Reviewing, review),
        each(m.Routing, route),
        each(m.Failing, recover),
        each(m.Leaving, leave),
        each(m.Seeding, seed),
        each(m.Entering, begin),
    ),
    "evict": (each(m.NeedsRoom, make_room),),
    "assemble": (each(m.NeedsRequest, assemble),),
    "dispatch": (dispatch,),
}
