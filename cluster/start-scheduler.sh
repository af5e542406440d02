#!/bin/sh
# Run a Dask scheduler until it is stopped. Then: dist-lp fit ... --scheduler ADDRESS
#     start-scheduler.sh [ADDRESS]
# Whoever reaches ADDRESS can run code on the workers. Off loopback, use tls://HOST:PORT.
set -eu
exec dask scheduler --host "${1:-tcp://127.0.0.1:8786}" \
    --dashboard-address "${DASHBOARD:-127.0.0.1:0}"
