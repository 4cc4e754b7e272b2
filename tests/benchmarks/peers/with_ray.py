"""Ray Core. It has no keys, so the driver holds an item back until its keys are free."""

import os
import time

import job
import ray

slots, epochs = job.read()
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
ray.init(num_cpus=slots, include_dashboard=False, _node_ip_address="127.0.0.1")
execute = ray.remote(job.execute)


def run_epoch(waiting):
    keys = [key for item in waiting for key in item.get("concurrency_keys", ())]
    if len(keys) == len(set(keys)):  # Nothing is shared, so nothing need be held back.
        return ray.get([execute.remote(item) for item in waiting])
    running, records = {}, []
    while waiting or running:
        held, blocked = {key for keys in running.values() for key in keys}, []
        for item in waiting:
            if len(running) < slots and held.isdisjoint(item["concurrency_keys"]):
                running[execute.remote(item)] = item["concurrency_keys"]
                held.update(item["concurrency_keys"])
            else:
                blocked.append(item)
        waiting, ((finished,), _) = blocked, ray.wait(list(running))
        del running[finished]
        records.append(ray.get(finished))
    return records


boundaries, records = [], []
for items in epochs:
    records += run_epoch(items)
    boundaries.append(time.monotonic())
job.write(boundaries, records)
ray.shutdown()
