# shellcheck shell=sh disable=SC2154
# runyard's job hook. A script in the runner's folder sets $site, $runner and $stage, and reads this file in a
# subshell. On the way to a free slot it starts no program but Python, and with admission off not even that.

# A slot lasts as long as its Worker, which still uploads logs and ends leftovers after the last step.
if [ "$stage" != started ]; then
  # The runner only ever appends to its counters. No other job can be arriving now, so none of its signs is lost.
  find "$runner/_diag/runyard" -name '*.perf' -size +512 -delete 2>/dev/null
  began=$runner/_diag/runyard-stage
  { read -r last <"$began"; } 2>/dev/null && [ "$last" = started ] && . "$site/completed.sh"
  exit 0
fi

fail_open() {
  echo "runyard: not holding this job: $1"
  PATH=/usr/bin:/bin:$PATH
  why=$1
  set -- "$site"/spool/*
  [ $# -lt "${keep:-1000}" ] || exit 0
  record=$site/spool/$(date +%s)000000000-$(od -An -N8 -tx1 /dev/urandom | tr -d ' \n')
  {
    umask 022
    printf '%s\0' failed-open "$RUNNER_NAME" "$GITHUB_REPOSITORY" "$GITHUB_RUN_ID" "$GITHUB_JOB" 0 "" "$why" \
      >"$record.draft" && printf end >>"$record.draft" && mv "$record.draft" "$record" || rm -f "$record.draft"
  } 2>/dev/null
  exit 0
}

read_variables() {
  mode=
  [ -f "$site/variables.sh" ] && command . "$site/variables.sh"
  case $mode in
    off | observe | enforce) ;;
    *) fail_open "$site/variables.sh is missing or damaged; run runyard hooks install --apply" ;;
  esac
}

run_python() {
  "$python" -I -S -B -c "$launch" "$programs" "$1" "$site" "$runner" "$PPID" </dev/null
}

read_variables
if [ -e "$config" ] && { [ "$config" -nt "$site/stamp" ] || [ "$config" -ot "$site/stamp" ]; }; then
  if [ -w "$site" ] &&
    "$runyard_python" -I -m runyard.host.hook.refresh "${site%/host/hook}" "$config" >/dev/null 2>&1; then
    read_variables
  else
    echo "runyard: going by stale settings: $config has changed; run runyard hooks install --apply"
  fi
fi
[ "$mode" = off ] && exit 0

[ -x "$python" ] || python=$(command -v python3) || fail_open "there is no Python; install python3"
run_python admit && exit 0
status=$?
# Killed while it waited: the job is about to run, so its place in the queue must become a slot.
[ $status -gt 128 ] && run_python count 2>/dev/null
fail_open "the hook crashed with status $status"
