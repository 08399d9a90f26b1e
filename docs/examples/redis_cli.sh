#!/bin/sh
# Usage: redis_cli.sh HOST PORT
# One job through a cluster. -c follows redirections; nothing here retries or confirms.
set -eu
host=$1 port=$2
queue() { redis-cli -c -e -h "$host" -p "$port" --raw "$@"; }

queue MYMOD.PUT emails hello TTR 30 >/dev/null
queue MYMOD.RESERVE emails TIMEOUT 5 | {
    read -r tube
    read -r id
    read -r lease
    read -r body
    echo "$body $(queue MYMOD.ACK "$tube" "$lease" "$id")"
}
