// Relay documents for a Conversation's timeline. Each comment names the React hook that takes it.
import { graphql } from "relay-runtime";

// useLazyLoadQuery
export const timelineQuery = graphql`
  query timelineQuery($conversationId: String!, $count: Int = 20) {
    conversation(conversationId: $conversationId) {
      title
      lastEventSequence
      ...timeline_conversation @arguments(count: $count)
    }
  }
`;

// usePaginationFragment: loadNext(20) appends older Runs, and refetch({ status: ["FAILED"] }) filters.
export const conversationFragment = graphql`
  fragment timeline_conversation on Conversation
  @refetchable(queryName: "timelinePageQuery")
  @argumentDefinitions(
    count: { type: "Int", defaultValue: 20 }
    cursor: { type: "String" }
    status: { type: "[RunStatus!]" }
  ) {
    runs(first: $count, after: $cursor, status: $status) @connection(key: "timeline_runs") {
      edges {
        node {
          id
          ...timeline_run
        }
      }
    }
  }
`;

// useRefetchableFragment: when an Event names this Run, refetch({}, { fetchPolicy: "network-only" }).
export const runFragment = graphql`
  fragment timeline_run on Run @refetchable(queryName: "timelineRunQuery") {
    number
    status
    goal
    continuedFrom {
      number
    }
    view {
      phase
    }
    members {
      memberId
      status
    }
  }
`;
