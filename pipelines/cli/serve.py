"""Serve a model until the user stops the command."""

import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lrta.errors import InputError
from lrta.inference import openai_client
from lrta.inference.judge import Judge
from lrta.settings import JudgeSettings
from pipelines.cluster.connection import LOOPBACK
from pipelines.console import print_status
from serve.auth import KEY_VARIABLE

REQUEST_TIMEOUT_SECONDS = 300
_INPUT_ERROR_LINE = re.compile(r"^lrta\.[\w.]+\.(?:InputError|JudgeAccessError): (.+)$", re.MULTILINE)


@contextmanager
def serve_model(model: str, host: str, port: int, judge: JudgeSettings) -> Iterator[str]:
    """Yield the address of a ready service. Ray must be connected."""
    import ray
    from ray import serve

    from serve.app import ServiceArguments, bind_service, get_proxy_address

    # Serve restarts a failing replica several times before it reports the error, so check the judge here.
    # On an existing cluster, the API key may be set only on the nodes.
    has_replica_key = openai_client.KEY_VARIABLE in os.environ or not os.environ.get("RAY_ADDRESS")
    if has_replica_key and (client := Judge.from_settings(judge)):
        client.check_access()
    logging.getLogger("ray.serve").disabled = True
    logging_config = {"log_level": "ERROR", "enable_access_log": False}
    http_options = {"host": host, "port": port, "request_timeout_s": REQUEST_TIMEOUT_SECONDS}
    serve.start(http_options=http_options, logging_config=logging_config)
    if get_proxy_address() != (host, port):
        raise InputError(
            "Ray Serve already listens at {}:{} on this cluster. Use that address.".format(*get_proxy_address())
        )
    resources: dict[str, object] = {"num_gpus": int("GPU" in ray.cluster_resources())}
    keys = {name: os.environ[name] for name in (KEY_VARIABLE, openai_client.KEY_VARIABLE) if name in os.environ}
    # The dashboard would show a runtime_env. This process owns the object, so restarted replicas can read it too.
    keys_ref = ray.put(keys) if os.environ.get("RAY_ADDRESS") and keys else None
    try:
        service = bind_service(ServiceArguments(model=model, judge=judge), resources, keys_ref)
        try:
            serve.run(service, name="lrta", logging_config=logging_config)
        except RuntimeError:
            # Serve keeps a replica's start-up error only as a traceback in the deployment's status.
            for deployment in serve.status().applications["lrta"].deployments.values():
                if match := _INPUT_ERROR_LINE.search(deployment.message):
                    raise InputError(match[1]) from None
            raise
        if host == "0.0.0.0":
            url_host = LOOPBACK
        elif ":" in host:
            url_host = f"[{host}]"
        else:
            url_host = host
        yield f"http://{url_host}:{port}"
    finally:
        serve.delete("lrta")


def serve_until_stopped(model: str, host: str, port: int, judge: JudgeSettings) -> None:
    with suppress(KeyboardInterrupt), serve_model(model, host, port, judge) as address:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        auth_header = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' if os.environ.get(KEY_VARIABLE) else ""
        print_status(
            f"Serving research drafts until you press Ctrl-C.\n  Page: {address}\n"
            f"  curl{auth_header} -F images=@frontal.png -F images=@lateral.png {address}/v1/reports"
        )
        threading.Event().wait()
