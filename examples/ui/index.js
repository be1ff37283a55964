export { Roster, TokenRefused } from "./roster.js";
export { followConversations } from "./conversations.js";
export { followRun } from "./run.js";
export { CONVERSATIONS, RUN } from "./documents.js";
