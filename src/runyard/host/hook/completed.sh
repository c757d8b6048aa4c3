# shellcheck shell=sh disable=SC2154
# The part of the completed hook that both kinds of runner have. It is read in a subshell that has $site, $runner
# and $began, a file older than this job and newer than the last. A job with no report costs one `find`.

[ -d "$GITHUB_WORKSPACE" ] || exit 0
PATH=/usr/bin:/bin:$PATH
reports=$(
  find -H "$GITHUB_WORKSPACE" -mindepth 1 -maxdepth 4 \
    \( -name '.*' -o -name node_modules -o -name vendor -o -name Pods -o -name DerivedData \) -prune -o \
    \( -name test-results -o -name playwright-report \) -type d -prune \
    -exec find {} -maxdepth 3 -name results.json -type f -newer "$began" \; 2>/dev/null
)
[ -n "$reports" ] || exit 0

[ -x "$python" ] || python=python3
printf '%s\n' "$reports" | "$python" -I -S -B -c "$launch" "$programs" "$site" "$runner" "$began" ||
  echo "runyard: this job's Playwright reports were not read (status $?)"
exit 0
