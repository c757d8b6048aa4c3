# Starts only the jobs that a change needs. Save it as .github/workflows/test.yml.
#
#   pull request      jobs whose paths it touches, and jobs whose definition here it edits
#   push to main      a light run: only the accessibility job, if its paths were touched
#   plain dispatch    the accessibility job
#   everything        the label ci:full (add it, then push), or a dispatch with `full`
#
# Make `gate` the one required check.
name: test

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      full:
        description: Run every job
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event.number || github.run_id }}
  cancel-in-progress: true

jobs:
  changes:
    runs-on: [self-hosted]
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: read
    outputs:
      touched: ${{ steps.paths.outputs.changes || '[]' }}
      jobs: ${{ steps.forced.outputs.jobs || '[]' }}
      steps: ${{ steps.forced.outputs.steps || '[]' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # a pull request's merge commit, and the base that is its first parent
      - id: paths
        if: github.event_name != 'workflow_dispatch'
        uses: dorny/paths-filter@v3
        with:
          filters: |
            api: ['api/**', 'package-lock.json']
            web: ['web/**', 'package-lock.json']
            checkout: ['web/checkout/**']
      - id: forced
        if: github.event_name != 'push' # the pull request has already run what it edited
        env:
          BASE: ${{ github.event_name == 'pull_request' && 'HEAD^1' || 'HEAD' }}
        # runyard must be on the PATH that jobs get.
        run: runyard changed-jobs .github/workflows/test.yml --base "$BASE" --head HEAD

  api:
    needs: changes
    if: >-
      contains(fromJSON(needs.changes.outputs.jobs), 'api') ||
      (github.event_name == 'pull_request' && contains(fromJSON(needs.changes.outputs.touched), 'api'))
    runs-on: [self-hosted]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: npm ci
      - run: npm test --workspace api

  web:
    needs: changes
    if: >-
      contains(fromJSON(needs.changes.outputs.jobs), 'web') ||
      (github.event_name == 'pull_request' && contains(fromJSON(needs.changes.outputs.touched), 'web'))
    runs-on: [self-hosted]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: npm ci
      - run: npm test --workspace web
      # A gated step: slow, so it has a filter of its own, and an edit to it forces it.
      - id: checkout-e2e
        if: >-
          contains(fromJSON(needs.changes.outputs.steps), 'web/checkout-e2e') ||
          contains(fromJSON(needs.changes.outputs.touched), 'checkout')
        run: npm run e2e:checkout --workspace web

  accessibility:
    needs: changes
    if: >-
      github.event_name == 'workflow_dispatch' ||
      contains(fromJSON(needs.changes.outputs.jobs), 'accessibility') ||
      contains(fromJSON(needs.changes.outputs.touched), 'web')
    runs-on: [self-hosted]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: npm ci
      - run: npm run accessibility --workspace web

  gate:
    needs: [changes, api, web, accessibility]
    if: always() # a required check that is skipped counts as passed
    runs-on: [self-hosted]
    timeout-minutes: 15
    steps:
      - if: contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')
        run: exit 1
