// Not deferred, so that the first paint already has the chosen colours.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
