# GitHub's own runners, newer than actionlint's list of them.
self-hosted-runner:
  labels: [ubuntu-26.04, ubuntu-26.04-arm]
