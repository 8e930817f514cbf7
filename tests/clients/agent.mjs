// A tool loop on Node's `openai` package: input on standard input, answer on standard output.
import { text } from "node:stream/consumers";
import OpenAI from "openai";

const run = {
  lookup: ({ order }) => ({ order, total: 29 }),
  refund: ({ amount }) => ({ refunded: amount }),
};
const tools = Object.keys(run).map((name) => ({ type: "function", function: { name } }));
const client = new OpenAI({ maxRetries: 0 });
const input = await text(process.stdin);
const messages = [{ role: "user", content: input }];

for (;;) {
  const request = { model: "gpt-4o-mini", messages, tools };
  const { choices } = input.includes("streamed")
    ? await client.chat.completions
        .stream({ ...request, stream_options: { include_usage: true } })
        .finalChatCompletion()
    : await client.chat.completions.create(request);
  const { content, tool_calls } = choices[0].message;
  if (!tool_calls?.length) {
    console.log(content);
    break;
  }
  messages.push({ role: "assistant", content, tool_calls });
  for (const { id, function: call } of tool_calls) {
    const result = run[call.name](JSON.parse(call.arguments));
    messages.push({ role: "tool", tool_call_id: id, content: JSON.stringify(result) });
  }
}
