#!/bin/sh
# Runs now, and then every night. With dist-lp on the PATH:
#     sbatch nightly.sbatch products.toml [--cluster slurm.toml]
# Without --cluster, the work is done on this job's own cores. To stop: scancel --name dist-lp-nightly
#SBATCH --job-name=dist-lp-nightly
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --output=dist-lp-%j.log
# A job that is requeued runs this script again, and would start a second series.
#SBATCH --no-requeue
set -eu

# First, so that a night that fails does not end the series.
sbatch --begin=02:15 "$0" "$@"
exec dist-lp run "$@" --json
