"""The rules of the gateway's clock, on clocks that the test moves."""

import random
from types import SimpleNamespace

import pytest

from a2a_gateway._lib import clock
from a2a_gateway._lib.clock import GatewayClock

MINUTE, HOUR, DAY = 60, 3600, 86_400
START = 1_800_000_000


class Machine:
    def __init__(self):
        self.system, self.monotonic = START, 1000

    def wait(self, seconds):
        self.system += seconds
        self.monotonic += seconds


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(clock, "_read_clocks", lambda: (machine.system, machine.monotonic))
    monkeypatch.setattr(clock, "read_monotonic", lambda: machine.monotonic)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: machine.system))
    return machine


@pytest.mark.parametrize(
    ("step", "ahead", "is_paused"),
    [
        (0, 0, False),
        (9 * MINUTE, 0, False),
        (HOUR, 0, True),
        (179 * DAY, 0, True),
        (181 * DAY, -181 * DAY, True),
        (-HOUR, HOUR, False),
        (-START, START, False),
    ],
)
def test_a_step_is_followed_only_forward_and_up_to_half_a_year(machine, step, ahead, is_paused):
    own = GatewayClock()
    machine.system += step
    own.read()
    machine.wait(100)
    reading = own.read()
    assert (reading.ahead, reading.retention_time is None) == (ahead, is_paused)
    assert list(own.unreported_steps) == ([step] if step else [])


def test_a_machine_that_slept_has_made_no_step(machine):
    own = GatewayClock()
    machine.wait(30 * DAY)
    assert (own.read().retention_time, list(own.unreported_steps)) == (START + 30 * DAY, [])


def test_a_small_lead_is_given_up_by_running_slow(machine):
    own = GatewayClock()
    machine.system -= MINUTE
    own.read()
    machine.wait(3000)
    assert own.read().ahead == pytest.approx(30)
    machine.wait(3001)
    assert own.read().ahead == 0


@pytest.mark.parametrize("step", [-DAY, 400 * DAY])
def test_a_step_that_was_not_followed_leaves_nothing_once_it_is_undone(machine, step):
    own = GatewayClock()
    for each in (step, -step):
        machine.system += each
        own.read()
        machine.wait(2 * DAY)
    assert own.read().now == own.read().retention_time == START + 4 * DAY


@pytest.mark.parametrize("step", [2 * DAY, 400 * DAY])
def test_after_a_day_retention_goes_on_without_counting_the_step(machine, step):
    own = GatewayClock()
    machine.system += step
    own.read()
    machine.wait(DAY - 1)
    assert own.read().retention_time is None
    machine.wait(1)
    assert own.read().retention_time == START + DAY
    own.accept()
    assert own.read().retention_time == machine.system


@pytest.mark.parametrize(
    ("is_same_boot", "stopped", "step", "passed", "is_paused"),
    [
        (True, HOUR, 0, HOUR, False),
        (True, HOUR, -DAY, HOUR, False),
        (True, HOUR, DAY, HOUR + DAY, True),
        (True, HOUR, 400 * DAY, HOUR, True),
        (True, 400 * DAY, 0, 400 * DAY, False),
        (False, 3 * DAY, 0, 3 * DAY, False),
        (False, 30 * DAY, 0, 30 * DAY, True),
        (False, 400 * DAY, 0, 400 * DAY, True),
        (False, HOUR, -DAY, 0, False),
    ],
)
def test_a_start_goes_on_from_the_last_reading(machine, is_same_boot, stopped, step, passed, is_paused):
    last = GatewayClock().read()
    machine.wait(stopped)
    machine.system += step
    own = GatewayClock()
    own.resume(last, is_same_boot=is_same_boot)
    assert (own.read().now, own.read().retention_time is None) == (START + passed, is_paused)


def test_no_mix_of_steps_and_restarts_takes_it_back(machine):
    chance, own = random.Random(1), GatewayClock()
    last = own.read()
    for _ in range(5000):
        machine.wait(chance.choice([0, 1, HOUR]))
        machine.system += chance.choice([-1, 0, 0, 1]) * chance.choice([0.5, MINUTE, DAY, 400 * DAY])
        if chance.random() < 0.2:
            own = GatewayClock()
            own.resume(last, is_same_boot=chance.random() < 0.5)
        if chance.random() < 0.05:
            own.accept()
        earlier, last = last, own.read()
        assert last.now >= earlier.now
        assert (last.retention_time or -1e18) <= min(last.now, last.system)


def test_between_full_readings_it_never_goes_back_and_follows_a_step_at_once(machine):
    chance, own, full = random.Random(2), GatewayClock(), GatewayClock()
    last, extrapolated = 0, 0
    with clock.using(own):
        for _ in range(5000):
            machine.wait(chance.choice([0, 0.0001, 0.001, 0.004]))
            machine.system += chance.choice([0] * 40 + [-0.001, -0.5, 0.5, MINUTE])
            earlier, last = last, clock.now() if chance.random() < 0.9 else own.read().now
            assert earlier <= last == pytest.approx(full.read().now, abs=0.001)
            assert clock.ahead() == pytest.approx(full.read().ahead, abs=0.51)
            extrapolated += own._last.monotonic < machine.monotonic
    assert extrapolated > 2000
    assert list(own.unreported_steps) == pytest.approx(list(full.unreported_steps), abs=0.01)


def replica_clock(machine, newest_frame=START, is_alone=False):
    own = GatewayClock()
    own.follow_database(START, machine.monotonic)
    own.follow_frame(newest_frame, is_alone=is_alone)
    return own


@pytest.mark.parametrize("error", [-HOUR, HOUR, 200 * DAY])
def test_a_replica_goes_by_the_database_whatever_its_machine_says_or_does(machine, error):
    machine.system += error
    own = replica_clock(machine)
    machine.system += error
    machine.wait(100)
    assert (own.read().now, own.read().retention_time, list(own.unreported_steps)) == (START + 100, START + 100, [])


def test_a_slow_answer_is_no_step_and_a_step_back_of_the_database_is_not_followed(machine):
    own, asked_at = replica_clock(machine), machine.monotonic
    machine.wait(MINUTE)
    own.follow_database(START, asked_at)
    assert (own.read().system, list(own.unreported_steps)) == (START + MINUTE, [])
    own.follow_database(START + MINUTE - HOUR, machine.monotonic)
    assert (own.read().now, list(own.unreported_steps)) == (START + MINUTE, [-HOUR])


@pytest.mark.parametrize(
    ("frame", "is_alone", "ahead", "is_paused"),
    [
        (HOUR, False, HOUR, False),
        (-DAY, True, 0, False),
        (-200 * DAY, True, 0, True),
        (-200 * DAY, False, -200 * DAY, True),
    ],
)
def test_a_new_replica_joins_the_clock_of_the_journal(machine, frame, is_alone, ahead, is_paused):
    reading = replica_clock(machine, START + frame, is_alone).read()
    assert (reading.ahead, reading.retention_time is None) == (ahead, is_paused)
