"""Running one part of a segment."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import openmm

from adaptive_fs.biases import Bias
from adaptive_fs.engine.blowup import BlowUp, Watchdog, is_explosion
from adaptive_fs.engine.contexts import (
    draw_seed,
    launch,
    load_system,
    new_context,
    place,
    take_snapshot,
)
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.errors import SimulationError, one_line
from adaptive_fs.molecules.boxes import reduce_box
from adaptive_fs.molecules.graph import groups
from adaptive_fs.molecules.whole import Gatherer
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Shot, Snapshot

__all__ = ["BlowUp", "Part", "run_part"]

_SECONDS_BETWEEN_BEATS = 1.0
_MOST_ATOMS_IN_BLOCK = 20_000
"""Frames are checked in blocks, since one call to numpy costs as much as a small system's step."""


class Part(NamedTuple):
    """A stretch of dynamics, whose frame 0 is its start.

    ``solute_xyz`` is (frames, solute atoms, 3), whole and imaged; ``boxes`` is (frames, 3, 3);
    ``whole_xyz`` is (whole frames, atoms, 3), unwrapped as OpenMM integrated it. ``shifts`` is
    (frames, solute molecules, 3): what takes each imaged molecule back to where it was integrated.
    """

    solute_xyz: np.ndarray
    boxes: np.ndarray | None
    whole_xyz: np.ndarray
    end: Snapshot
    shifts: np.ndarray | None = None


class _Stepper:
    """Takes steps in runs short enough to beat between them, which does not alter the result."""

    def __init__(self, integrator: openmm.Integrator, heartbeat: Callable[[], None]) -> None:
        self._step, self._heartbeat = integrator.step, heartbeat
        self._longest_run = 8
        self._last_beat = time.monotonic()

    def advance(self, steps: int) -> bool:
        """Take the steps, and say whether a beat fell due among them."""
        beaten = False
        while steps:
            run = min(steps, self._longest_run)
            before = time.monotonic()
            self._step(run)
            now = time.monotonic()
            steps -= run
            # A GPU queues steps and returns at once, so runs may lengthen only gradually.
            if run == self._longest_run and now - before < _SECONDS_BETWEEN_BEATS / 4:
                self._longest_run *= 2
            if now - self._last_beat > _SECONDS_BETWEEN_BEATS:
                self._heartbeat()
                self._last_beat, beaten = now, True
        return beaten


def _checked_frames(
    prepared: PreparedSystem,
    platform: PlatformChoice,
    start: Snapshot,
    rng: np.random.Generator,
    steps_per_frame: int,
    n_intervals: int,
    heartbeat: Callable[[], None],
    bias: Bias,
    shot: Shot | None,
) -> Iterator[list[Snapshot]]:
    """Yield the frames after ``start`` in blocks, each known not to have exploded."""

    def blow_up(cause: str, frame: int) -> BlowUp:
        steps = frame * steps_per_frame
        diagnostic = {
            "frame": frame,
            "steps": steps,
            "time_ps": steps * prepared.timestep,
            "timestep_ps": prepared.timestep,
            "temperature_K": prepared.temperature,
            "platform": platform.name,
        }
        return BlowUp(cause, diagnostic)

    if not all(np.isfinite(array).all() for array in start if array is not None):
        raise blow_up("the start holds numbers that are not finite", 0)
    masses = load_system(prepared.system_xml).masses
    frame = 0
    try:
        context, integrator = new_context(
            prepared, platform.name, platform.properties, rng, bias, start.box
        )
        place(context, start)
        if shot:
            launch(context, prepared.temperature, shot)
        elif start.velocities is None:
            context.setVelocitiesToTemperature(prepared.temperature, draw_seed(rng))
        else:
            context.setVelocities(np.ascontiguousarray(start.velocities, dtype=np.float64))
        heartbeat()
        inertial = not isinstance(integrator, openmm.BrownianIntegrator)
        watchdog = Watchdog(prepared.atoms, masses, prepared.temperature, start.box, inertial)
        stepper = _Stepper(integrator, heartbeat)
        block_length = max(1, _MOST_ATOMS_IN_BLOCK // prepared.n_atoms)
        block: list[Snapshot] = []
        for frame in range(1, n_intervals + 1):
            beaten = stepper.advance(steps_per_frame)
            block.append(take_snapshot(context, prepared))
            if beaten or len(block) == block_length or frame == n_intervals:
                if fault := watchdog.first_fault(block):
                    raise blow_up(fault[1], frame - len(block) + 1 + fault[0])
                yield block
                block = []
    except openmm.OpenMMException as error:
        if is_explosion(error):
            raise blow_up(f"OpenMM stopped: {str(error).split('  For more')[0]}", frame) from None
        raise SimulationError(f"the {platform.name} platform failed: {one_line(error)}") from None


def run_part(
    prepared: PreparedSystem,
    platform: PlatformChoice,
    start: Snapshot,
    rng: np.random.Generator,
    *,
    steps_per_frame: int,
    n_intervals: int,
    whole_frames: Sequence[int],
    heartbeat: Callable[[], None],
    bias: Bias = (),
    shot: Shot | None = None,
) -> Part:
    """Run ``n_intervals`` frame intervals from ``start``, or raise ``BlowUp``.

    Velocities are drawn if ``start`` has none. Every random seed but a shot's comes from ``rng``.
    """
    solute = prepared.solute
    solute_xyz = np.empty((n_intervals + 1, len(solute), 3), dtype=np.float32)
    boxes = np.empty((n_intervals + 1, 3, 3)) if prepared.periodic else None
    whole_xyz = np.empty((len(whole_frames), prepared.n_atoms, 3), dtype=np.float32)
    wanted = np.asarray(whole_frames, dtype=np.int64)
    molecules = groups(prepared.molecules[solute])
    gather = Gatherer(molecules)
    shifts = np.zeros((n_intervals + 1, len(molecules), 3))
    firsts = np.array([molecule[0] for molecule in molecules])

    def record(block: list[Snapshot], first: int) -> None:
        span = slice(first, first + len(block))
        positions = np.array([frame.positions for frame in block], dtype=np.float64)
        here = (wanted >= span.start) & (wanted < span.stop)
        whole_xyz[here] = positions[wanted[here] - first]
        xyz = positions[:, solute]
        if boxes is not None:
            boxes[span] = [frame.box for frame in block]
            gather(xyz, boxes[span])
            shifts[span] = positions[:, solute[firsts]] - xyz[:, firsts]
        solute_xyz[span] = xyz

    recorded, end = 1, start
    for block in _checked_frames(
        prepared, platform, start, rng, steps_per_frame, n_intervals, heartbeat, bias, shot
    ):
        record(block, recorded)
        recorded, end = recorded + len(block), block[-1]
    record([start if start.box is None else start._replace(box=reduce_box(start.box))], 0)
    return Part(solute_xyz, boxes, whole_xyz, end, shifts)
