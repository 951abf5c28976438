// Keeps the policy's slider, its number and the sentence that explains them in step.

const STOPS_W = [0, 10, 25, 50, 100, 200, 400, 800, 1600, 3200, 10_000];

const slider = document.getElementById("dial");
const price = document.getElementById("id_speed_price_w");

function show() {
  const priceW = Number(price.value.replace(",", ".") || slider.dataset.defaultW);
  if (!(priceW >= 0)) return;
  const distances = STOPS_W.map((stopW) => Math.abs(stopW - priceW));
  slider.value = distances.indexOf(Math.min(...distances));
  slider.setAttribute("aria-valuetext", `${priceW} W`);
  document.getElementById("kwh-per-hour").textContent = Number((priceW / 1000).toPrecision(6));
}

slider.max = STOPS_W.length - 1;
slider.disabled = false;
slider.addEventListener("input", () => {
  price.value = STOPS_W[slider.value];
  show();
});
price.addEventListener("input", show);
show();
