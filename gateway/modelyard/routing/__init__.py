"""From a model's name to a slot on a healthy replica.

- A model: `catalog` finds one by name, and `model` joins its parts. `profile` says what it can do,
  and `agreement` keeps out a replica that serves another model.
- Its loading: `loader` loads and unloads it, within the budget in `memory`. `room` has other
  engines shrink their caches for it, and `progress` reports on the load.
- Its replicas: `pool` hands out their slots, by `affinity` and through the `queue`. `replica` keeps
  one well, with `liveness` and `trial`, and `discovery` finds those behind a name.
- A request's work: `failover` runs it on a `lease` of a slot, under a `watchdog`. `generation` and
  `relay` use that for the two kinds of adapter, and `fallbacks` moves on to another model.
"""
