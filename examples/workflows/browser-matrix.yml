# Playwright in shards. Chromium blocks a merge; Firefox and WebKit only advise, until their record is good.
# To make a browser block, set its `advisory` to false. Make `gate` the one required check.
#
# playwright.config must have projects named chromium, firefox and webkit.
name: web-e2e

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  e2e:
    name: e2e (${{ matrix.browser }}, ${{ matrix.shard }}/${{ matrix.shards }})
    runs-on: [self-hosted]
    timeout-minutes: 45 # a first install of a browser can take 15
    continue-on-error: ${{ matrix.advisory }}
    strategy:
      fail-fast: false
      max-parallel: 2 # at most the slots that one run may take
      matrix:
        include:
          - {browser: chromium, shard: 1, shards: 2, advisory: false}
          - {browser: chromium, shard: 2, shards: 2, advisory: false}
          - {browser: firefox, shard: 1, shards: 1, advisory: true}
          - {browser: webkit, shard: 1, shards: 1, advisory: true}
    env:
      BROWSER_NAME: ${{ matrix.browser }}
      SHARD: ${{ matrix.shard }}/${{ matrix.shards }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: npm ci
      # On Linux, install the browsers' system libraries once for each host: npx playwright install-deps
      - name: Install Playwright browser
        run: npx playwright install "$BROWSER_NAME"
      - name: Run Playwright tests
        env:
          PLAYWRIGHT_JSON_OUTPUT_FILE: test-results/results.json # runyard's completion hook reads it
          PLAYWRIGHT_BLOB_OUTPUT_FILE: blob-report/${{ matrix.browser }}-${{ matrix.shard }}.zip
        run: npx playwright test --project "$BROWSER_NAME" --shard "$SHARD" --retries 2 --reporter line,blob,json
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: blob-${{ matrix.browser }}-${{ matrix.shard }}
          path: blob-report
          overwrite: true # on a re-run
          retention-days: 3

  merge-reports:
    needs: e2e
    if: ${{ !cancelled() }}
    runs-on: [self-hosted]
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: npm ci
      - uses: actions/download-artifact@v4
        with:
          pattern: blob-*
          path: blobs
          merge-multiple: true
      # Each leg ran in a work folder of its own, and Playwright merges those only if told where the tests are.
      # It writes no JSON here, or the hook would count every test twice.
      - name: Merge the reports
        run: |
          echo "export default { testDir: '.', reporter: [['html', { open: 'never' }]] }" > merge.config.mjs
          npx playwright merge-reports --config merge.config.mjs blobs
      - uses: actions/upload-artifact@v4
        with:
          name: playwright-report
          path: playwright-report
          overwrite: true
          retention-days: 14

  gate:
    needs: e2e
    if: always() # a required check that is skipped counts as passed
    runs-on: [self-hosted]
    timeout-minutes: 15
    steps:
      # A leg with continue-on-error leaves this result a success.
      - if: needs.e2e.result != 'success'
        run: exit 1
