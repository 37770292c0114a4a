# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='`ls -la /usr/bin`'
command=(ls -la /usr/bin)
