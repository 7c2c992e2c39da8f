"""Listens to what a page sends to the speakers."""

import numpy as np

# On the main thread, a busy machine can make this miss blocks, but never invent or alter one.
_TAP = """
    window.heard = [];
    const taps = new WeakMap();
    const connect = AudioNode.prototype.connect;
    AudioNode.prototype.connect = function (target, ...rest) {
      if (target instanceof AudioDestinationNode) {
        if (!taps.has(target)) {
          const blocks = (window.heard = []);
          const tap = this.context.createScriptProcessor(4096, 1, 1);
          tap.onaudioprocess = ({ inputBuffer }) => blocks.push(inputBuffer.getChannelData(0).slice());
          connect.call(tap, target);
          taps.set(target, tap);
        }
        connect.call(this, taps.get(target));
      }
      return connect.call(this, target, ...rest);
    };
"""


class Speakers:
    def __init__(self, page):
        self._page = page
        page.add_init_script(_TAP)

    def peak(self):
        """Since the page's newest AudioContext was connected."""
        return self._page.evaluate("heard.reduce((peak, block) => Math.max(peak, ...block.map(Math.abs)), 0)")

    def latest(self):
        return np.array(self._page.evaluate("[...(heard.at(-1) ?? [0])]"))
