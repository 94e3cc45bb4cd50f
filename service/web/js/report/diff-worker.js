// Diffs off the page's thread: a pass that rewrites thousands of lines takes seconds to compare.
importScripts("../../vendor/diff.js");

onmessage = ({ data: { before, after } }) => {
  const { hunks } = Diff.structuredPatch("", "", before, after, "", "", { context: 2 });
  postMessage(hunks.flatMap((hunk) => [`@ line ${hunk.newStart}`, ...hunk.lines]));
};
