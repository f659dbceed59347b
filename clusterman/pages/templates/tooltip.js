"use strict";
const tip = document.getElementById("tip");

// `describe` receives the pointer's position across the element, from 0 to 1.
function onHover(element, describe) {
  element.addEventListener("mousemove", event => {
    const box = element.getBoundingClientRect();
    tip.textContent = describe((event.clientX - box.left) / box.width);
    tip.hidden = false;
    tip.style.left = Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0) + "px";
    tip.style.top = Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8) + "px";
  });
  element.addEventListener("mouseleave", () => { tip.hidden = true; });
}

for (const element of document.querySelectorAll("[data-tip]")) onHover(element, () => element.dataset.tip);

for (const element of document.querySelectorAll("[data-tips]")) {
  const {texts, details} = JSON.parse(element.dataset.tips);
  onHover(element, share => {
    const position = Math.max(Math.min(Math.floor(share * texts.length), texts.length - 1), 0);
    let latest = position;
    while (latest >= 0 && !details[latest]) latest--;
    return latest < 0 ? texts[position] : `${texts[position]}\n\n${details[latest]}`;
  });
}
