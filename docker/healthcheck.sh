#!/bin/bash
# Usage: healthcheck.sh [REST_PORT]. The image has no curl.
# Status answers 200 with no version loaded; metadata does not.
set -eu
exec 3<>"/dev/tcp/127.0.0.1/${1:-8501}"
printf 'GET /v1/models/%s/metadata HTTP/1.0\r\n\r\n' "$MODEL_NAME" >&3
answer=$(cat <&3)
[[ $answer == HTTP/1.?" 200 "* ]]
