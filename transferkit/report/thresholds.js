// The slider under "Precision and recall".
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.00995 ? 2 : 1)}%`;

for (const panel of document.querySelectorAll(".thresholds")) {
  const target = facts.targets[panel.closest("article").dataset.target];
  const [menu, slider] = ["select", "input"].map((name) => panel.querySelector(name));
  const quoted = (word) => (/^[\w.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

  const draw = () => {
    const { name, size, taken, hits } = target.curves[menu.selectedIndex];
    const place = (step) => [(330 * hits[step]) / size, -220 * (taken[step] ? hits[step] / taken[step] : 1)];
    const step = slider.value - 1;
    const threshold = (slider.value / 100).toFixed(2);
    panel.querySelector("polyline").setAttribute("points", [...taken.map((_, at) => place(at)), [0, place(98)[1]]].join(" "));
    panel.querySelector("circle").setAttribute("transform", `translate(${place(step)})`);
    panel.querySelector("output").textContent = threshold;
    panel.querySelector(".reading").textContent =
      `Precision ${taken[step] ? percent(hits[step] / taken[step]) : "undefined"}, recall ${percent(hits[step] / size)}: ` +
      `it finds ${hits[step]} of ${size}, and takes ${taken[step] - hits[step]} wrongly.`;
    const which = facts.targets.length > 1 ? ` --target=${quoted(target.name)}` : "";
    panel.querySelector("code")?.replaceChildren(
      `transferkit threshold ${facts.run}${which} --positive-class=${quoted(name)} --threshold ${threshold}`,
    );
  };

  menu.append(...target.curves.map((curve) => new Option(curve.name, curve.name, false, curve.name === target.positive)));
  slider.value = Math.round(100 * (target.threshold ?? 0.5));
  panel.addEventListener("input", draw);
  if (target.curves.length) draw();
}
