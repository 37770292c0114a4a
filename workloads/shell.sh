# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='a shell loop of 500 short processes'
command=(sh -c 'i=0; while [ $i -lt 500 ]; do /bin/true; i=$((i + 1)); done')
processes=501
