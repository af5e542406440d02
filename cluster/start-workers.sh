#!/bin/sh
# Run workers for a scheduler until they are stopped.
#     [WORKERS=1] [THREADS=2] [MEMORY=4GB] [WORKER_HOST=127.0.0.1] start-workers.sh [ADDRESS]
# MEMORY is that of each worker. WORKER_HOST is where the other workers reach this machine.
set -eu

# dist-lp plans its memory to fit the limit. Dask would pause a worker for good at 80% of it.
export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False
export DASK_DISTRIBUTED__WORKER__MEMORY__SPILL=False
export DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE=1.0

exec dask worker "${1:-tcp://127.0.0.1:8786}" \
    --nworkers "${WORKERS:-1}" --nthreads "${THREADS:-2}" --memory-limit "${MEMORY:-4GB}" \
    --host "${WORKER_HOST:-127.0.0.1}" --dashboard-address 127.0.0.1:0
