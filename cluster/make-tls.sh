#!/bin/sh
# Make a private authority, one certificate for all roles, and Dask's settings for them.
#     make-tls.sh FOLDER
# Then set DASK_CONFIG=FOLDER/tls.yaml for the scheduler, the workers and dist-lp.
set -eu
umask 077
mkdir -p "${1:?usage: make-tls.sh FOLDER}"
cd "$1"

new() {
    name=$1
    shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
        -subj "/CN=dist-lp-$name" -keyout "$name.key" -out "$name.pem" "$@"
}
new authority -addext keyUsage=critical,keyCertSign
new member -CA authority.pem -CAkey authority.key -addext basicConstraints=critical,CA:FALSE
rm authority.key  # so that no further member can be made

settings() {
    cat <<SETTINGS
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: "$1/authority.pem"
      scheduler: {cert: "$1/member.pem", key: "$1/member.key"}
      worker: {cert: "$1/member.pem", key: "$1/member.key"}
      client: {cert: "$1/member.pem", key: "$1/member.key"}
SETTINGS
}
settings "$PWD" >tls.yaml
settings /tls >pods.yaml  # for Kubernetes, whose pods mount this folder there
