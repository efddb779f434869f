#!/bin/sh
# Turns a training log into LOG.train and LOG.test in the working directory, for gnuplot.
if [ "$#" -ne 1 ]; then
  echo "usage: parse_log.sh LOG" >&2
  exit 1
fi
exec python3 "$(dirname "$(readlink -f "$0")")/parse_log.py" --plain -- "$1" .
