const SLIDER = "input[type=range]";
const sliders = () => [...document.querySelectorAll(SLIDER)];
const moved = (slider) => slider?.dispatchEvent(new Event("input", { bubbles: true }));

// Up and Down move the slide's first slider, so that Left and Right can go on changing the slide.
function bind(keyCode, key, step) {
  Reveal.addKeyBinding({ keyCode, key, description: `Slider ${step > 0 ? "up" : "down"}` }, () => {
    const slider = Reveal.getCurrentSlide().querySelector(SLIDER);
    slider?.stepUp(step);
    moved(slider);
  });
}

document.addEventListener("DOMContentLoaded", () => {
  bind(38, "↑", 1);
  bind(40, "↓", -1);
});

// The speaker's window holds a copy of the slides, and the audience must see each move too.
document.addEventListener("input", ({ target }) => {
  const move = { slider: sliders().indexOf(target), value: target.value };
  if (window !== parent) parent.opener?.postMessage(move, "*");
});

window.addEventListener("message", ({ data }) => {
  const slider = sliders()[data?.slider];
  if (!slider) return;
  slider.value = data.value;
  moved(slider);
});

// A slider that kept the focus after a click, on it or on its label, would swallow the keys.
for (const type of ["pointerup", "click"]) {
  document.addEventListener(type, () => document.activeElement.matches(SLIDER) && document.activeElement.blur());
}
