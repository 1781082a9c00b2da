"""A Ray instance on loopback that reaches for nothing else. It prints its address, and ends with
its standard input."""

import os
import sys

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray swaps 127.0.0.1 for the address that a socket aimed at 8.8.8.8 gets.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "disabled",
    "ORT_DISABLE_TELEMETRY": "1",
}

if __name__ == "__main__":
    os.environ.update(ENVIRONMENT)
    import ray
    from ray._private import node, ray_constants

    assert not ray_constants.ENABLE_RAY_CLUSTER
    # That server asks cloud metadata addresses where it runs, even with reporting and pages off.
    assert callable(node.Node.start_api_server)
    node.Node.start_api_server = lambda *_, **__: None
    context = ray.init(
        "local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
        _temp_dir=sys.argv[1],
    )
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
