# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='Python building, encoding and decoding 10,000 records, with its own pool allocator off'
environment=(PYTHONMALLOC=malloc)
command=(/usr/bin/python3 -S -c "
import json
records = [{'id': i, 'name': f'item-{i}', 'tags': [str(i % 7), str(i % 11)]} for i in range(10000)]
assert json.loads(json.dumps(records)) == records")
