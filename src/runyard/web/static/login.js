const { proof } = document.querySelector("[data-proof]").dataset;
localStorage.proof = proof;
location.replace("/");
