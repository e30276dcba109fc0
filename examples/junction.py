"""A signalised junction of two roads, as a plain SimPy model. Run it with `python junction.py`.

Over three hours the main road's traffic ebbs and the side road's swells. Once a cycle, a policy shares the green time
between them. Which gives drivers the least delay?
"""

import simkit

ROADS = ("main", "side")
CYCLE = 60  # seconds
LOST_TIME = 4  # seconds, at each change of the lights
HEADWAY = 2  # seconds between vehicles that leave a queue
HOUR = 3600
DEMAND = {"main": (950, 500), "side": (350, 800)}  # vehicles an hour, at the start and after three hours


class Junction:
    outputs = ["main_arrivals", "side_arrivals", "main_queue", "side_queue"]
    inputs = ["main_share"]  # of the green time

    def start(self, env, random):
        self.env = env
        self.queues = {road: [] for road in ROADS}  # the time at which each waiting vehicle came
        self.arrivals = dict.fromkeys(ROADS, 0)
        self.reset_metrics()
        for road, stream in zip(ROADS, random.spawn(len(ROADS))):
            env.process(self.traffic(road, stream))

    def traffic(self, road, random):
        first, last = DEMAND[road]
        while True:
            demand = first + (last - first) * min(self.env.now / (3 * HOUR), 1)
            yield self.env.timeout(random.exponential(HOUR / demand))
            self.queues[road].append(self.env.now)
            self.arrivals[road] += 1
            self.longest_queue = max(self.longest_queue, len(self.queues[road]))

    def cycle(self, main_share):
        green_time = CYCLE - len(ROADS) * LOST_TIME
        for road, share in zip(ROADS, (main_share, 1 - main_share)):
            yield self.env.timeout(LOST_TIME)
            for _ in range(round(share * green_time / HEADWAY)):
                if self.queues[road]:
                    self.delays.append(self.env.now - self.queues[road].pop(0))
                yield self.env.timeout(HEADWAY)

    def sample(self):
        readings = [*self.arrivals.values(), *map(len, self.queues.values())]
        self.arrivals = dict.fromkeys(ROADS, 0)
        return readings

    def drive(self, main_share):
        self.env.process(self.cycle(main_share))

    def reset_metrics(self):
        self.delays = []
        self.longest_queue = 0

    def metrics(self):
        """Vehicles that are still waiting count with their delay so far."""
        delays = self.delays + [self.env.now - arrival for queue in self.queues.values() for arrival in queue]
        return {"delay_s": sum(delays) / len(delays), "longest_queue": self.longest_queue}


class Webster:
    """The classic rule: fixed green times, in proportion to each road's mean demand."""

    def act(self, values, setpoint):
        return sum(DEMAND["main"]) / (sum(DEMAND["main"]) + sum(DEMAND["side"]))


class ForecastSplit:
    """The same proportion, of the vehicles that wait and those that a built-in forecaster expects in the next cycle."""

    def __init__(self, forecaster):
        self.forecasters = {road: simkit.make_agent(forecaster) for road in ROADS}

    def act(self, values, setpoint):
        demand = {}
        for road, forecaster in self.forecasters.items():
            forecaster.observe({"y": values[f"{road}_arrivals"]})
            demand[road] = max(forecaster.forecast().mean, 1) + values[f"{road}_queue"]
        return demand["main"] / sum(demand.values())


FORGETTING = {"type": "exponential_forgetting", "forgetting": 0.9, "model": {"na": 0, "nb": 0}}
SCENARIO = {
    "name": "A signalised junction",
    "dt": CYCLE,
    "duration": "3h",
    "warmup": 10,
    "replications": 20,
    "environment": {"type": Junction, "limits": {"low": 0.15, "high": 0.85}, "initial_input": 0.5},
    "rank_by": "delay_s",
    "baseline": "webster",
    "agents": {
        "webster": Webster,
        "last_cycle": {"type": ForecastSplit, "forecaster": "persistence"},
        "forgetting": {"type": ForecastSplit, "forecaster": FORGETTING},
    },
}

if __name__ == "__main__":
    result = simkit.run(SCENARIO, out=True)
    print(result.verdict, result.table().to_string(), f"Report: {result.folder / 'report.html'}", sep="\n")
