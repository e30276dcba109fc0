"""The loop that runs blocks tick by tick, its links, and agents as users hold them.

Start at `loop._run`. In each tick it samples the `plant`, sends the readings over `links` into the history, and lets
the agents learn. A controller's commands then go back over `links` to the plant, or the forecasters forecast.

- As users hold them: `agent`, `controller` and `detector`, on `streaming`. `storage` saves and loads them, and the two
  `migration` modules read earlier formats.
- Around a control law (`laws`): `station` has the auto/manual modes, and `sensor_monitor` finds failed sensors.
- Users' own code: `python_agents`, `python_state` and `user_storage`, and SimPy `processes`.

What every controller should do, such as another mode, goes in `station`. Another fault of transmission goes in `links`.
"""
