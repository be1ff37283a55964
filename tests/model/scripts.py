"""What happens next in an example: a step of a plot, a random move, a burst of writes, or a wait."""

from dataclasses import dataclass

from . import authority, signing
from .moves import GROUPS, Moves
from .plots import Plots, Wait

# Many fall on a limit, or just short of it.
_WAITS = (0.5, 2, 4.999, 5, 5, 20, 30, 45, 59.999, 60, 60, 120, 300, 600)
# A Run is cancelled before its mail or its Turns outgrow one page.
_LONGEST_LIST = 85
_OF_TURNS = (
    *(
        "send",
        "acknowledge",
        "create_tasks",
        "update_task",
        "request_approval",
        "settle_approval",
        "open_turn",
    ),
    *("map_subagent", "map_workers", "transition", "complete", "end", "edit_run"),
)


@dataclass
class Theme:
    """With every kind of move at once, Runs end before their work gets far. So an example keeps mostly to a few."""

    name: str
    groups: str
    plots: str
    # The shares of the random moves that are made as a Turn, and that are waits.
    turns_share: float
    waits_share: float


class Script:
    def __init__(self, world, theme):
        self._world, self._theme, self.moves = world, theme, Moves(world)
        self._plots_to_come, self._plot, self._plotted = [], None, None

    def next_step(self, random):
        """A Wait, or writes to make at the same time."""
        while not (step := self._try(random)):
            pass
        if isinstance(step, Wait):
            return step
        writes = step if isinstance(step, list) else [step]
        self.moves.sent += writes
        return writes

    def _try(self, random):
        world, moves = self._world, self.moves
        live = [run for run in world.runs.values() if run.live]
        if len(world.conversations) < 2:
            return moves.turn_to(random, None).create_conversation()
        if not live or (len(live) < len(world.conversations) and random.random() < 0.1):
            return moves.turn_to(random, None).create_run()
        if long := [run for run in live if max(len(run.messages), len(run.turns)) > _LONGEST_LIST]:
            return moves.turn_to(random, long[0]).in_run("cancelRun")
        if self._plot is None and random.random() < 0.2:
            self._begin_plot(random, random.choice(live))
        if self._plot and random.random() < 0.87:
            return self._continue_plot()
        if random.random() < self._theme.waits_share:
            return Wait(random.choice(_WAITS))
        if random.random() < 0.06:
            return [self._small_write(random, run) for run in live]
        return self._random_move(random, self._choose_run(random, live))

    def _choose_run(self, random, live):
        """Mostly the last plot's, where there is most to disturb."""
        if random.random() < 0.1:
            return random.choice(list(self._world.runs.values()))
        return (random.random() < 0.7 and self._plotted and self._plotted.live_run) or random.choice(live)

    def _begin_plot(self, random, run):
        """Each of the theme's comes once before any comes again."""
        names = self._theme.plots.split()
        self._plots_to_come = self._plots_to_come or random.sample(names, len(names))
        self._plotted = run.conversation
        self._plot = Plots(self.moves, random, run).tell(self._plots_to_come.pop())

    def _continue_plot(self):
        try:
            return next(self._plot)
        except StopIteration:
            self._plot = None
            return None

    def _random_move(self, random, run):
        moves = self._with_random_author(random, run)
        if run.status in ("STARTING", "PAUSED") and random.random() < 0.3:
            return moves.get_going()
        groups = GROUPS if random.random() < 0.15 else self._theme.groups.split()
        weights = {move: weight for group in groups for move, weight in GROUPS[group].items()}
        return getattr(moves, random.choices(list(weights), list(weights.values()))[0])()

    def _with_random_author(self, random, run):
        running = signing.running_turns([run])
        is_as_turn = running and random.random() < self._theme.turns_share
        return self.moves.turn_to(random, run, random.choice(running) if is_as_turn else None)

    def _small_write(self, random, run):
        """Of the kinds that may share a transaction."""
        moves = self._with_random_author(random, run)
        if run.turns and random.random() < 0.6:
            return random.choice([moves.heartbeat, moves.finish_turn])(random.choice(run.turns[-4:]))
        return moves.send()

    def trespass(self, random):
        """Perhaps a write that would fit the Run, but by a Turn that is not running or that works for another."""
        live = [run for run in self._world.runs.values() if run.live]
        run = live and self._choose_run(random, live)
        if not (run and (turns := signing.stale_turns(self._world, random, run))):
            return None
        moves = self.moves.turn_to(random, run, random.choice(turns), is_careful=True)
        write = getattr(moves, random.choice(_OF_TURNS))()
        return write if write and write.name in authority.OF_TURNS else None
