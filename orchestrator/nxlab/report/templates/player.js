// Plays each .player of the page. A frame is shown only once it has loaded, so the label always names what is drawn.
const AHEAD = 12;
for (const player of document.querySelectorAll(".player")) {
  const reel = JSON.parse(player.dataset.reel);
  const part = (name) => player.querySelector(`[data-part=${name}]`);
  const [screen, canvas, slider] = ["screen", "canvas", "slider"].map(part);
  const buttons = [...player.querySelectorAll("[data-track]")];
  const count = Number(slider.max) + 1;
  const loaded = new Map();
  let track = buttons.at(-1).dataset.track, other = buttons[0].dataset.track, frame = 0, playing = 0;

  function load(name, number) {
    const key = `${name}/${number}`;
    if (!loaded.has(key)) {
      const image = new Image();
      image.src = reel.address ? `${reel.address}/${key}.png` : `data:image/png;base64,${reel.embedded[number][name]}`;
      loaded.set(key, image.decode().then(() => image));
      loaded.get(key).catch(() => loaded.delete(key));
      if (loaded.size > 10 * AHEAD) loaded.delete(loaded.keys().next().value);
    }
    return loaded.get(key);
  }

  async function show() {
    const [name, number] = [track, frame];
    const image = await load(name, number).catch(() => null);
    if (name !== track || number !== frame) return;
    slider.value = number;
    for (const button of buttons) button.ariaPressed = button.dataset.track === name;
    const clip = reel.starts.length > 1 ? `, clip ${reel.starts.filter((start) => start <= number).length}` : "";
    part("label").value = `${reel.tracks[name]}, frame ${number}${clip}${image ? "" : ": it could not be loaded"}`;
    if (!image) return canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
    canvas.getContext("2d").drawImage(image, 0, 0);
    resize();
    for (const button of buttons) load(button.dataset.track, number);
    for (let ahead = 1; playing && ahead <= AHEAD; ahead++) load(name, (number + ahead) % count);
  }

  function resize() {
    // A pixel of the frame covers whole pixels of the display, and the middle of the view stays where it is.
    const zoom = Number(part("zoom").value), before = canvas.offsetWidth || 1;
    canvas.style.width = zoom ? `${(canvas.width * zoom) / devicePixelRatio}px` : "100%";
    const grown = canvas.offsetWidth / before;
    screen.scrollLeft = (screen.scrollLeft + screen.clientWidth / 2) * grown - screen.clientWidth / 2;
    screen.scrollTop = (screen.scrollTop + screen.clientHeight / 2) * grown - screen.clientHeight / 2;
  }

  function step(by) {
    frame = (frame + by + count) % count;
    return show();
  }

  function choose(name) {
    if (name !== track) [track, other] = [name, track];
    show();
  }

  async function toggle() {
    const run = (playing = playing ? 0 : performance.now());
    part("play").textContent = run ? "Pause" : "Play";
    while (run && playing === run) {
      await Promise.all([step(1), new Promise((done) => setTimeout(done, 1000 / part("rate").value))]);
    }
  }

  for (const button of buttons) button.onclick = () => choose(button.dataset.track);
  part("play").onclick = toggle;
  part("zoom").onchange = resize;
  slider.oninput = () => step(slider.value - frame);
  screen.onpointermove = (event) => event.buttons && event.pointerType === "mouse" && screen.scrollBy(-event.movementX, -event.movementY);
  screen.onkeydown = (event) => {
    const keys = { " ": toggle, ArrowLeft: () => step(-1), ArrowRight: () => step(1), f: () => choose(other) };
    buttons.forEach((button, at) => (keys[at + 1] = () => choose(button.dataset.track)));
    if (keys[event.key] && !(event.ctrlKey || event.metaKey || event.altKey)) event.preventDefault(), keys[event.key]();
  };
  show().then(() => screen.scrollTo(0, 0));
}
