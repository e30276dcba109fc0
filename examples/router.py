"""Active queue management at a bottleneck router, as a plain SimPy model. Run it with `python router.py`.

TCP senders share one link, and their number triples halfway through. A policy sets the chance that an arriving packet
is dropped early. Which keeps the queueing delay lowest while the link stays 95% busy?
"""

import math

import simpy

import simkit

CAPACITY = 500  # packets a second
ROUND_TRIP = 0.2  # seconds, without queueing
BUFFER = 150  # packets


class Router:
    outputs = ["queue", "offered"]  # packets waiting, and packets that arrived in the last tick
    inputs = ["drop_chance"]

    def start(self, env, random):
        self.env = env
        self.random = random
        self.buffer = simpy.Store(env)
        self.drop_chance = 0.0
        self.offered = 0
        self.reset_metrics()
        env.process(self.link())
        for sender in range(24):
            env.process(self.sender(joins_at=0 if sender < 8 else 40))

    def sender(self, joins_at):
        """Additive increase, and multiplicative decrease at most once in a round trip."""
        yield self.env.timeout(joins_at + self.random.random())
        window = 2.0
        while True:
            round_trip = ROUND_TRIP + len(self.buffer.items) / CAPACITY
            packets = round(window)
            lost_one = False
            for _ in range(packets):
                lost_one |= not self.admit()
                yield self.env.timeout(round_trip / packets * self.random.uniform(0.5, 1.5))
            window = max(window / 2, 1.0) if lost_one else window + 1

    def admit(self):
        self.offered += 1
        if self.random.random() < self.drop_chance or len(self.buffer.items) >= BUFFER:
            self.dropped += 1
            return False
        self.buffer.put(self.env.now)
        return True

    def link(self):
        while True:
            arrival = yield self.buffer.get()
            self.waited += self.env.now - arrival
            self.sent += 1
            yield self.env.timeout(1 / CAPACITY)

    def sample(self):
        readings = {"queue": len(self.buffer.items), "offered": self.offered}
        self.offered = 0
        return readings

    def drive(self, drop_chance):
        self.drop_chance = drop_chance

    def reset_metrics(self):
        self.since = self.env.now
        self.sent = 0
        self.dropped = 0
        self.waited = 0.0

    def metrics(self):
        return {
            "delay_ms": 1000 * self.waited / self.sent,
            "loss": self.dropped / (self.sent + self.dropped),
            "utilisation": self.sent / (CAPACITY * (self.env.now - self.since)),
        }


class RandomEarlyDetection:
    """The classic rule: the chance rises with the smoothed queue, to 10% at an upper threshold."""

    def __init__(self, lower=15, upper=45):
        self.lower = lower
        self.upper = upper
        self.mean_queue = 0.0

    def act(self, values, setpoint):
        self.mean_queue += 0.2 * (values["queue"] - self.mean_queue)
        return 0.1 * max(self.mean_queue - self.lower, 0) / (self.upper - self.lower)


class LearnedLoad:
    """TCP keeps `load / sqrt(chance)` packets in flight. A forgetting estimator learns that load as senders join."""

    def __init__(self, dt, target=15):
        self.dt = dt
        self.target = target
        self.chance = 0.01
        level_alone = {"na": 0, "nb": 0}
        self.load = simkit.make_agent({"type": "exponential_forgetting", "forgetting": 0.95, "model": level_alone})

    def act(self, values, setpoint):
        in_flight = values["offered"] / self.dt * (ROUND_TRIP + values["queue"] / CAPACITY)
        self.load.observe({"y": in_flight * math.sqrt(self.chance)})
        wanted_in_flight = CAPACITY * ROUND_TRIP + self.target
        steady_chance = (self.load.forecast().mean / wanted_in_flight) ** 2
        self.chance = min(max(steady_chance * (0.5 + 0.5 * values["queue"] / self.target), 0.001), 0.5)
        return self.chance


SCENARIO = {
    "name": "Active queue management",
    "dt": 0.1,
    "duration": 80,
    "warmup": 100,
    "replications": 10,
    "environment": {"type": Router, "limits": {"low": 0, "high": 1}},
    "rank_by": "delay_ms",
    "metrics": {"utilisation": {"better": "higher"}},
    "requirements": {"metric": "utilisation", "at_least": 0.95},
    "agents": {"drop_tail": "constant", "red": RandomEarlyDetection, "learned_load": LearnedLoad},
}

if __name__ == "__main__":
    result = simkit.run(SCENARIO, out=True)
    print(result.verdict, result.table().to_string(), f"Report: {result.folder / 'report.html'}", sep="\n")
