// Pages carry instants, and we word them here: so a page in which only time has passed need not be sent.
let aheadS = 0;

export function setServerTime(seconds) {
  aheadS = seconds - Date.now() / 1000;
}

export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const units = [[86400, "d", 3600, "h"], [3600, "h", 60, "min"], [60, "min", 1, "s"]];
  for (const [size, unit, partSize, part] of units) {
    const rest = Math.floor((whole % size) / partSize);
    if (whole >= size) return `${Math.floor(whole / size)} ${unit}${rest ? ` ${rest} ${part}` : ""}`;
  }
  return `${whole} s`;
}

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});
const coarse = (seconds) => span(seconds).split(" ").slice(0, 2).join(" ");

const forms = {
  age: (ageS) => span(ageS),
  ago: (ageS) => `${coarse(ageS)} ago`,
  due: (ageS) => (ageS > -1 ? "any moment" : `in ${span(-ageS)}`),
  clock: (ageS, date) => (Math.abs(ageS) < 43200 ? timeOfDay : dayAndTime).format(date),
};

export function tellTimes() {
  const now = Date.now() / 1000 + aheadS;
  for (const time of document.querySelectorAll("time[data-at]")) {
    const at = Number(time.dataset.at), date = new Date(at * 1000);
    const text = forms[time.dataset.form](now - at, date);
    if (time.textContent !== text) time.textContent = text;
    if (!time.title) time.title = date.toLocaleString();
  }
}
