name: Advisories

# Apart from CI, because a new advisory is no fault of the change under review.
on:
  schedule:
    - cron: "17 5 * * *"
  pull_request:
    paths: [Cargo.lock, deny.toml]
  workflow_call:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Check the crates against RustSec's database
        env:
          SKEW_GUARD_TOOLS: ${{ runner.temp }}/tools
          SKEW_GUARD_TOOLS_SOURCE: official
        run: |
          scripts/tools.sh lint
          "$SKEW_GUARD_TOOLS/bin/cargo-deny" --locked check advisories
