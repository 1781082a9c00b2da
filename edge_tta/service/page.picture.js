// The last frame, with the region and the boxes. Places are shares of it, so they fit any screen.

import { element } from "./page.dom.js";
import { percent } from "./page.words.js";

const SCREEN_SHAPE = 16 / 10; // as in page.css
const MOST_TAGS = 12; // more would hide the picture

const share = (part, whole) => `${100 * part / whole}%`;

export function drawPicture(frame, latest) {
  const [width, height] = latest.size, picture = frame.querySelector("img");
  if (picture.src !== latest.picture) picture.src = latest.picture;
  frame.style.width = share(Math.min(width / height, SCREEN_SHAPE), SCREEN_SHAPE);
  frame.style.height = share(SCREEN_SHAPE, Math.max(width / height, SCREEN_SHAPE));

  const place = (node, x, y, across, down) => Object.assign(node.style, {
    left: share(x, width), top: share(y, height), width: share(across, width), height: share(down, height),
  });
  const region = frame.querySelector(".region");
  region.hidden = !latest.region;
  if (latest.region) place(region, ...latest.region);

  const found = latest[latest.served].found?.filter(({ box }) => box) ?? [];
  const boxes = found.map(({ label, confidence, box: [x1, y1, x2, y2] }, rank) => {
    const box = element("div", "box"), tag = element("span", "tag", `${label} ${percent(confidence)}`);
    place(box, x1, y1, x2 - x1, y2 - y1);
    tag.classList.toggle("inside", y1 < 0.1 * height);
    tag.classList.toggle("leftwards", x1 > 0.6 * width);
    if (rank < MOST_TAGS) box.append(tag);
    return box;
  });
  frame.querySelector(".boxes").replaceChildren(...boxes.reverse()); // the best on top
}
