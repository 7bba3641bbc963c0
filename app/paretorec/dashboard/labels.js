// Display labels for objectives, and for the score columns that a hybrid weights.

import { capitalise } from "./format.js";

const ATTRIBUTE_PREFIX = "attribute:";

const OBJECTIVE_DESCRIPTIONS = new Map(
  Object.entries({
    accuracy: "Items that people went on to choose",
    novelty: "Items that few people know",
    diversity: "Variety within each list",
    revenue: "Money spent on the listed items",
    recency: "Newly released items",
  }),
);

const SIGNAL_LABELS = new Map(
  Object.entries({
    rarity: "Rarely chosen",
    niche: "Not a best seller",
    spend: "High spend per buyer",
    recency: "Newly released",
    isolation: "One of a kind",
  }),
);

const DERIVED_SCORE_LABELS = new Map(
  Object.entries({
    ranker: "All algorithms combined",
    chance: "Near-certain hits",
    live: "Live activity",
    dominance: "Ahead on several algorithms",
  }),
);

const ALGORITHM_LABELS = new Map(
  Object.entries({
    PSVD50: "Broad tastes",
    PSVD150: "Finer tastes",
    TopPop: "All-time favourites",
    WRMF: "Learned tastes",
    WIKNN: "Chosen by the same people",
    WUKNN: "People with a like history",
    UAKNN: "People with a like profile",
    EASE: "Goes with their history",
    "graph-filter": "Liked in their circles",
    "next-item": "Often comes next",
    sequence: "Follows their latest items",
    embedding: "Near their latest items",
    trending: "Trending now",
    "last-visit-trend": "Trending at their last visit",
    content: "Alike in description",
    repurchase: "Bought again",
    "Mult-VAE": "Neural model of tastes",
  }),
);

/** Return a one-line description of `objective`. An unlisted objective is an item attribute. */
export const getObjectiveDescription = (objective) =>
  OBJECTIVE_DESCRIPTIONS.get(objective) ?? `Items with a high ${objective}`;

/** Return the label of a signal column, or null if `column` is a relevance score. */
export const getSignalLabel = (column) =>
  column.startsWith(ATTRIBUTE_PREFIX)
    ? `High ${column.slice(ATTRIBUTE_PREFIX.length)}`
    : (SIGNAL_LABELS.get(column) ?? null);

/** Return whether `column` is one algorithm's score, as opposed to a signal or a derived score. */
export const isAlgorithm = (column) => !getSignalLabel(column) && !DERIVED_SCORE_LABELS.has(column);

/** Return the label of any score column, or its capitalised name if it has no label. */
export const getColumnLabel = (column) =>
  getSignalLabel(column) ??
  DERIVED_SCORE_LABELS.get(column) ??
  ALGORITHM_LABELS.get(column.replace(/-\d+$/, "")) ??
  capitalise(column);
